package trigger_test

import "testing"

func TestKeysAreDeliveredWithTheirCurrentRows(t *testing.T) {
	r := newRig(t, plainTable, "t").install()
	r.exec("INSERT INTO t VALUES (0, 'before the stream')")
	r.open()
	r.exec("INSERT INTO t VALUES (1, 'a'), (2, NULL); UPDATE t SET v = 'b' WHERE id = 1")
	r.expect("insert (2|NULL)", "insert (1|b)")
	r.exec("UPDATE t SET id = 3 WHERE id = 1; UPDATE t SET v = '' WHERE id = 2; DELETE FROM t WHERE id = 0")
	r.expect("update (1|?) (3|b)", "update (2|)", "delete (0|?)")
	r.exec("INSERT INTO t VALUES (4, 'x'); TRUNCATE t; INSERT INTO t VALUES (5, 'y')")
	r.open().expect("delete (4|?)", "truncate", "insert (5|y)")
	check(t, r.source().Install(t.Context(), nil))
	if n := r.count("SELECT count(*) FROM pg_namespace WHERE nspname = 'rowtide'"); n != 0 {
		t.Error("the schema is still there")
	}
}

func TestRowsAreDeliveredInEveryVersion(t *testing.T) {
	r := newRig(t, plainTable, "t").recordRows().install().open()
	if !r.verdict().EveryVersion {
		t.Error("the verdict does not promise every version")
	}
	r.exec(`INSERT INTO t VALUES (1, 'a,"\')`)
	r.exec("UPDATE t SET v = NULL; UPDATE t SET id = 2, v = ''")
	r.exec("DELETE FROM t")
	r.expect(`insert (1|a,"\)`, `update (1|a,"\) (1|NULL)`, "update (1|NULL) (2|)", "delete (2|)")
}
