package catalog

import (
	"strings"
	"testing"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

func TestDescribeKeepsOrderAndNamesWhatIsMissing(t *testing.T) {
	db := testserver.ReplicaPostgres(t).NewDatabase(t)
	db.Exec(t, `CREATE TABLE a (); CREATE VIEW "B" AS SELECT 1`)
	pool, err := pg.Open(db.URL, 1)
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close()
	a, b := capture.Name{Schema: "public", Table: "a"}, capture.Name{Schema: "public", Table: "B"}
	tables, err := Describe(t.Context(), pool, a, b, a)
	if err != nil || len(tables) != 3 || tables[0].Name != a || tables[1].Kind != capture.View || tables[2].Name != a {
		t.Fatalf("got %v, %v", tables, err)
	}
	if _, err := Describe(t.Context(), pool, capture.Name{Schema: "public", Table: "b"}); err == nil || !strings.Contains(err.Error(), "public.b") {
		t.Errorf("got %v, want an error that names public.b", err)
	}
}
