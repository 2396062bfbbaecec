package archive

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/rowtide/rowtide/apply"
	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/testserver"
)

func TestNothingCountsUntilItIsDurable(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		w, contents := acquire(t, s.sink(t), events, visits)
		if !slices.Equal(contents, []apply.Content{apply.Unclaimed, apply.Unclaimed}) {
			t.Errorf("new tables are %v", contents)
		}
		first := step(1)
		first.Flush, first.Marks["gone"] = false, []byte("1")
		if write(t, w, first) || write(t, w, apply.Batch{}) {
			t.Error("durable before the flush")
		}
		s.wantValues(t, events, "")
		write(t, w, apply.Batch{Flush: true, Marks: apply.Marks{"gone": nil, "a/b é": []byte(`{"x": "<"}`)}})
		if !write(t, w, apply.Batch{Marks: apply.Marks{"at": []byte("1")}}) {
			t.Error("a Batch that changes nothing is not durable")
		}
		dropped := step(2)
		dropped.Flush = false
		write(t, w, dropped)
		must(t, w.Close(t.Context()))

		s.wantValues(t, events, "1")
		w, contents = acquire(t, s.sink(t), visits, keyless("public", "new"))
		if got := fmt.Sprintf("%s", w.Checkpoint().Marks); got != `map[a/b é:{"x": "<"} at:1]` || w.Checkpoint().Stored.IsZero() {
			t.Errorf("the checkpoint has %s, stored at %s", got, w.Checkpoint().Stored)
		}
		if !slices.Equal(contents, []apply.Content{apply.Claimed, apply.Unclaimed}) {
			t.Errorf("an old and a new table are %v", contents)
		}
	})
}

func TestTimeClosesObjectsAndStoresMarks(t *testing.T) {
	t.Parallel()
	s := inFolder(t)
	s.options.Flush = time.Hour
	opened, _ := acquire(t, s.sink(t), events)
	w := opened.(*writer)
	at := func(n string) apply.Batch { return apply.Batch{Marks: apply.Marks{"at": []byte(n)}} }
	if !write(t, w, at("1")) || write(t, w, at("2")) {
		t.Error("of two marks in a row, only the first should be stored")
	}
	w.settled = w.settled.Add(-5 * time.Second)
	if !write(t, w, apply.Batch{}) {
		t.Error("a mark waits for more than five seconds")
	}
	w.settled = w.settled.Add(-2 * time.Hour)
	if write(t, w, apply.Batch{Changes: []capture.Change{insert(events, "a")}}) {
		t.Error("the first change after a lull got an object of its own")
	}
	w.opened = w.opened.Add(-time.Hour)
	if !write(t, w, apply.Batch{Changes: []capture.Change{insert(events, "b")}}) {
		t.Error("a change waits for longer than flush")
	}
	s.wantValues(t, events, "a b")
}

func TestSizeClosesObjectsWithinTheBuffer(t *testing.T) {
	t.Parallel()
	s := inFolder(t)
	tables := []*capture.Table{events}
	for i := range 199 {
		tables = append(tables, keyless("public", fmt.Sprint("t", i)))
	}
	w, _ := acquire(t, s.sink(t), tables...)
	random, noise := rand.NewChaCha8([32]byte{}), make([]byte, 50)
	var want []string
	commits := 0
	for range 30 {
		var batch apply.Batch
		for _, table := range append(slices.Repeat(tables[:1], 300), tables...) {
			_, _ = random.Read(noise)
			if batch.Changes = append(batch.Changes, insert(table, hex.EncodeToString(noise))); table == events {
				want = append(want, hex.EncodeToString(noise))
			}
		}
		if write(t, w, batch) {
			commits++
		}
		held := 0
		for _, table := range w.(*writer).claimed {
			held += cap(table.lines.text) + table.lines.packed
		}
		if held > 1<<20 {
			t.Fatalf("open objects hold %d bytes", held)
		}
	}
	if commits < 1 || commits > 3 {
		t.Errorf("%d commits for 750 kB of noise", commits)
	}
	write(t, w, apply.Batch{Flush: true})
	if slices.Sort(want); s.values(t, events) != strings.Join(want, " ") {
		t.Error("the table does not replay")
	}
}

func TestRefusedBatchLeavesNoLine(t *testing.T) {
	t.Parallel()
	s := inFolder(t)
	w, _ := acquire(t, s.sink(t), events, visits)
	write(t, w, apply.Batch{Changes: []capture.Change{insert(events, "kept")}})
	for _, bad := range []capture.Change{insert(visits, "\xff"), insert(keyless("public", "unprepared"), "x")} {
		batch := step(1)
		batch.Changes = append(batch.Changes, bad)
		_, err := w.Write(t.Context(), batch)
		if refusal, ok := errors.AsType[*apply.TargetError](err); !ok || refusal.Table != bad.Table.Name {
			t.Fatalf("got %v", err)
		}
	}
	write(t, w, step(2))
	s.wantValues(t, events, "2 kept")
	s.wantValues(t, visits, "2")
}

func (s site) remove(t *testing.T, name string) {
	t.Helper()
	switch storage := s.sink(t).storage.(type) {
	case *folder:
		must(t, os.Remove(storage.address(name)))
	case *bucket:
		_, err := s.S3.DeleteObject(t.Context(), &s3.DeleteObjectInput{Bucket: &storage.name, Key: new(storage.prefix + name)})
		must(t, err)
	}
}

func TestNamesOnlyGoForward(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		for n, day := range []int{2, 3, 1, 1, 4} {
			if n == 3 {
				s.remove(t, "shop/_rowtide/checkpoint")
			}
			sink := s.sink(t)
			sink.now = func() time.Time { return time.Date(2026, 1, day, 0, 0, 0, 0, time.UTC) }
			w, contents := acquire(t, sink, events, visits)
			if (contents[0] == apply.Unclaimed) != (n == 0 || n == 3) {
				t.Errorf("run %d finds %v", n, contents)
			}
			write(t, w, step(n))
			must(t, w.Close(t.Context()))
		}
		names, err := s.Objects(t.Context(), "public", "events")
		must(t, err)
		if !slices.Equal(names, []string{
			"shop/public.events/date=2026-01-02/00000000000000000001.jsonl.gz",
			"shop/public.events/date=2026-01-03/00000000000000000002.jsonl.gz",
			"shop/public.events/date=2026-01-03/00000000000000000003.jsonl.gz",
			"shop/public.events/date=2026-01-03/00000000000000000004.jsonl.gz",
			"shop/public.events/date=2026-01-04/00000000000000000005.jsonl.gz",
		}) {
			t.Errorf("got %q", names)
		}

		for _, name := range names {
			s.remove(t, name)
		}
		if _, contents := acquire(t, s.sink(t), events, visits); !slices.Equal(contents, []apply.Content{apply.Unclaimed, apply.Claimed}) {
			t.Errorf("an emptied table and an intact one are %v", contents)
		}
	})
}

func TestNamesStayText(t *testing.T) {
	manual, err := os.ReadFile(filepath.Join("..", "..", "docs", "archive.md"))
	must(t, err)
	everywhere(t, func(t *testing.T, s site) {
		s.Source = "../my.shop"
		cases := []struct {
			schema, table, folder string
			documented            bool
		}{
			{"public", "User", "public.User", true},
			{"public", "user", "public.user~2", true},
			{"My S", "a.b/c", "My%20S.a%2Eb%2Fc", true},
			{"My S.a", "b/c", "My%20S%2Ea.b%2Fc", false},
			{"..", `..\*%2E~2`, "%2E%2E.%2E%2E%5C%2A%252E%7E2", false},
			{"_rowtide", "顧客", "_rowtide.顧客", false},
		}
		for _, c := range cases {
			table := keyless(c.schema, c.table)
			w, _ := acquire(t, s.sink(t), table)
			write(t, w, apply.Batch{Changes: []capture.Change{insert(table, "x")}, Flush: true})
			must(t, w.Close(t.Context()))
		}
		for _, c := range cases {
			s.wantValues(t, keyless(c.schema, c.table), "x")
			names, err := s.Objects(t.Context(), c.schema, c.table)
			if err != nil || len(names) != 1 || !strings.HasPrefix(names[0], "%2E%2E%2Fmy%2Eshop/"+c.folder+"/") {
				t.Errorf("want the folder %s, got %q, %v", c.folder, names, err)
			}
			if c.documented && !strings.Contains(string(manual), "`"+c.folder+"`") {
				t.Errorf("the manual does not show %s", c.folder)
			}
		}
		long := strings.Repeat("/", 63)
		wantPermanent(t, s.sink(t).Check(t.Context(), targets(keyless(long, long))), "rename or exclude")
	})
}

func TestLargeCommit(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		noise := make([]byte, 9<<20) // more than SeaweedFS keeps in one chunk
		if !testserver.Long() {
			noise = noise[:1<<20]
		}
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
		value := hex.EncodeToString(noise)
		w, _ := acquire(t, s.sink(t), events)
		if !write(t, w, apply.Batch{Changes: []capture.Change{insert(events, value)}}) || s.values(t, events) != value {
			t.Error("a row larger than the buffer was not stored at once")
		}
	})
}
