package migrations_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/migrations"
)

func generate(t *testing.T, dir string, steps ...capture.Step) (ups []string) {
	t.Helper()
	written, err := migrations.Generate(dir, steps)
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range written {
		if name, ok := strings.CutSuffix(filepath.Base(path), "_rowtide.up.sql"); ok {
			ups = append(ups, name)
		}
	}
	if len(written) != 2*len(ups) {
		t.Fatalf("files do not come in pairs: %q", written)
	}
	return ups
}

func read(t *testing.T, dir, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func write(t *testing.T, dir, name, text string) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

var (
	table = capture.Step{ID: "table", Up: "CREATE TABLE a (n int)", Down: "DROP TABLE a", Done: true}
	view  = capture.Step{ID: "view", Up: "CREATE VIEW v AS\nSELECT 1;", Down: "DROP VIEW v;"}
	index = capture.Step{ID: "index", Up: "CREATE INDEX CONCURRENTLY i ON a (n)", Down: "DROP INDEX i", Alone: true}
	slot  = capture.Step{ID: "slot", Up: "SELECT 'slot'", Local: true}
)

func TestNumberingContinues(t *testing.T) {
	for existing, want := range map[string][]string{
		"README.md":                  {"000001", "000002"},
		"0007_a.up.sql":              {"0008", "0009"},
		"9_a.up.sql 2_b.up.sql":      {"10", "11"},
		"9_a.up.sql 10_b.down.sql":   {"11", "12"},
		"29991231235959_next.up.sql": {"30000101000000", "30000101000001"},
	} {
		dir := t.TempDir()
		for name := range strings.FieldsSeq(existing) {
			write(t, dir, name, "")
		}
		if got := generate(t, dir, table, index); !slices.Equal(got, want) {
			t.Errorf("after %s came %q, want %q", existing, got, want)
		}
	}
	for existing, least := range map[string]string{"20200102030405": time.Now().UTC().Format("20060102150405"), "1500000000": "1700000000"} {
		dir := t.TempDir()
		write(t, dir, existing+"_a.up.sql", "")
		if got := generate(t, dir, table, index); got[0] < least || got[1] <= got[0] || len(got[1]) != len(existing) {
			t.Errorf("after %s came %q, want the present time", existing, got)
		}
	}
}

func TestStepsAreGroupedAndUndoneInReverse(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	if got := generate(t, dir, table, slot, view, index, capture.Step{ID: "last", Up: "SELECT 2"}); len(got) != 3 {
		t.Fatalf("wrote %q, want three pairs", got)
	}
	if up := read(t, dir, "000001_rowtide.up.sql"); !strings.Contains(up, table.Up+";") || !strings.Contains(up, view.Up) || strings.Contains(up, "slot") {
		t.Errorf("the first file is:\n%s", up)
	}
	if _, after, _ := strings.Cut(read(t, dir, "000001_rowtide.down.sql"), view.Down); !strings.Contains(after, table.Down) {
		t.Error("the table is not dropped after the view")
	}
	if up := read(t, dir, "000002_rowtide.up.sql"); strings.Count(up, ";") != 1 || !strings.Contains(up, index.Up) {
		t.Errorf("the index is not alone:\n%s", up)
	}
}

func TestOnlyChangesAreAdded(t *testing.T) {
	dir := t.TempDir()
	generate(t, dir, table, view, table)
	first := read(t, dir, "000001_rowtide.up.sql")
	if strings.Count(first, table.Up) != 1 {
		t.Errorf("a repeated step was written twice:\n%s", first)
	}
	write(t, dir, "000001_rowtide.up.sql", "\ufeff"+strings.ReplaceAll(first, "\n", "\r\n"))
	if got := generate(t, dir, table, view); got != nil {
		t.Fatalf("wrote %q though nothing changed", got)
	}
	changed := view
	changed.Up = "CREATE OR REPLACE VIEW v AS SELECT 2"
	generate(t, dir, table, changed)
	if up := read(t, dir, "000002_rowtide.up.sql"); !strings.Contains(up, changed.Up) || strings.Contains(up, table.Up) {
		t.Errorf("the second file is:\n%s", up)
	}
	if down := read(t, dir, "000002_rowtide.down.sql"); !strings.Contains(down, view.Up) {
		t.Errorf("rolling back does not restore the earlier view:\n%s", down)
	}
	if got := generate(t, dir, table, view); len(got) != 1 {
		t.Errorf("going back to the first form wrote %q", got)
	}
}
