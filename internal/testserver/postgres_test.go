package testserver_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/rowtide/rowtide/internal/testserver"
)

func expectError(t *testing.T, err error, text string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(err), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

func TestPostgresCrashAndFailover(t *testing.T) {
	t.Parallel()
	primary := testserver.NewPostgres(t, testserver.PostgresOptions{Settings: map[string]string{"work_mem": "5MB"}})
	db := primary.NewDatabase(t)
	expect(t, "work_mem", testserver.Scalar[string](t, db, `SHOW work_mem`), "5MB")
	db.Exec(t, `CREATE TABLE t AS SELECT 1 AS id`)
	primary.Crash()
	must(t, primary.Start(t.Context()))
	expect(t, "recovered", strings.Contains(primary.Log(), "automatic recovery in progress"), true)
	must(t, primary.Restart(t.Context()))

	standby := primary.NewStandby(t, testserver.PostgresOptions{})
	replica := db.On(standby)
	db.Exec(t, `INSERT INTO t VALUES ($1)`, 2)
	testserver.Eventually(t, "the standby has both rows", func() error {
		if rows := testserver.Scalar[int](t, replica, `SELECT count(*) FROM t`); rows != 2 {
			return fmt.Errorf("%d rows", rows)
		}
		return nil
	})
	primary.Crash()
	must(t, standby.Promote(t.Context()))
	expect(t, "inserted", testserver.Scalar[int](t, replica, `INSERT INTO t VALUES (3) RETURNING id`), 3)
}

func TestDropTakesActiveSlots(t *testing.T) {
	t.Parallel()
	server := testserver.LogicalPostgres(t)
	db := server.NewDatabase(t, testserver.Replication)
	db.Exec(t, `SELECT pg_create_logical_replication_slot('held', 'pgoutput')`)
	stream, err := pgconn.Connect(t.Context(), db.URL+"&replication=database")
	must(t, err)
	defer stream.Close(context.Background())
	must(t, pglogrepl.StartReplication(t.Context(), stream, "held", 0,
		pglogrepl.StartReplicationOptions{PluginArgs: []string{"proto_version '1'", "publication_names 'p'"}}))

	must(t, db.Drop(t.Context()))
	expect(t, "slots left", testserver.Scalar[int](t, server.NewDatabase(t), `SELECT count(*) FROM pg_replication_slots`), 0)
}

func TestRolesAndPgbench(t *testing.T) {
	t.Parallel()
	db := testserver.ReplicaPostgres(t).NewDatabase(t)
	_, err := db.Pgbench(t.Context(), "-t", "1")
	expectError(t, err, "pgbench_branches")
	_, err = db.Pgbench(t.Context(), "-i", "-I", "dt")
	must(t, err)

	role := db.NewRole(t)
	_, err = testserver.Connect(t, role.URL).Exec(t.Context(), `TABLE pgbench_branches`)
	expectError(t, err, "permission denied")
	_, err = pgx.Connect(t.Context(), strings.Replace(role.URL, testserver.Password, "wrong", 1))
	expectError(t, err, "password authentication failed")
}

func TestPostgresTLS(t *testing.T) {
	t.Parallel()
	server := testserver.NewPostgres(t, testserver.PostgresOptions{TLS: true})
	db := server.NewDatabase(t)
	expect(t, "encrypted", testserver.Scalar[bool](t, db, `SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()`), true)
	_, err := pgx.Connect(t.Context(), strings.Replace(db.URL, "verify-full", "disable", 1))
	expectError(t, err, "no encryption")
	_, err = pgx.Connect(t.Context(), strings.Replace(db.URL, "127.0.0.1", "localhost", 1))
	expectError(t, err, "certificate")
}

func TestPgBouncerPoolsTransactions(t *testing.T) {
	t.Parallel()
	db := testserver.ReplicaPostgres(t).NewDatabase(t)
	url := db.Server.NewPgBouncer(t).URL(db.URL) + "&default_query_exec_mode=exec"
	var first, second int
	a, b := testserver.Connect(t, url), testserver.Connect(t, url)
	must(t, errors.Join(
		a.QueryRow(t.Context(), `SELECT pg_backend_pid()`).Scan(&first),
		b.QueryRow(t.Context(), `SELECT pg_backend_pid()`).Scan(&second)))
	expect(t, "the second client's backend", second, first)
}
