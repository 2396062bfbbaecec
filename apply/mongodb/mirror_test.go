package mongodb_test

import (
	"fmt"
	"reflect"
	"slices"
	"testing"

	"github.com/rowtide/rowtide/apply"
	"github.com/rowtide/rowtide/apply/mongodb"
	"github.com/rowtide/rowtide/capture"
)

func expect[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

// pages reads all that Keys or Scan yields, three at a time.
func (s *site) pages(sink *mongodb.Sink, t *table) (all []apply.Stored) {
	s.Helper()
	read := sink.Keys
	if t.Table.Key == nil {
		read = sink.Scan
	}
	var after apply.Ref
	for {
		page, err := read(s.Context(), t.Target, after, 3)
		ok(s, err)
		if all = append(all, page...); len(page) < 3 {
			return all
		}
		after = page[2].Ref
	}
}

func TestMirrorOfAKeyedTable(t *testing.T) {
	onBoth(t, func(s *site) {
		orders, sink := keyed("orders"), s.sink()
		expect(s, "keys with no collection", len(s.pages(sink, orders)), 0)
		w := s.open(sink, orders)
		orders.fill(1, 7)
		s.write(w, drain("1", orders))
		s.run(s.db, `{"update": "orders", "updates": [{"q": {"_id": 2}, "u": {"$set": {"b": 5, "x": 1}}}]}`)
		s.run(s.db, `{"insert": "orders", "documents": [{"_id": "stray"}, {"_id": null}, {"_id": {"x": 1}}, {"_id": true}]}`)

		mismatches, err := sink.Compare(s.Context(), orders.Target, []capture.Row{row(1, "a1", "b"), row(2, "a2", "b"), row(9, "", ""), row(1, "z", "b")})
		ok(s, err)
		expect(s, "mismatches", mismatches, []apply.Mismatch{{Index: 1, Fields: []string{"b", "x"}}, {Index: 2}, {Index: 3, Fields: []string{"a"}}})
		held, err := sink.Holds(s.Context(), orders.Target, []capture.Row{key(7), key(8), key(7)})
		ok(s, err)
		expect(s, "held", held, []bool{true, false, true})

		var seen []string
		var strays apply.Batch
		for _, stored := range s.pages(sink, orders) {
			if stored.Key != nil && stored.Key[0].State == capture.Present {
				seen = append(seen, string(stored.Key[0].Text))
			} else {
				strays.Evictions = append(strays.Evictions, apply.Eviction{Table: orders.Table, Ref: stored.Ref})
			}
		}
		expect(s, "keys", seen, []string{"1", "2", "3", "4", "5", "6", "7"})
		expect(s, "strays", len(strays.Evictions), 4)
		strays.Changes = []capture.Change{{Table: orders.Table, Op: capture.Read, New: row(2, "a2", "b")}}
		s.write(w, strays)
		s.equal(orders)
	})
}

func TestMirrorOfATableWithNoKey(t *testing.T) {
	onBoth(t, func(s *site) {
		events, sink := keyless("events"), s.sink()
		w := s.open(sink, events)
		for _, id := range []int{1, 1, 1, 1, 2, 3} {
			events.insert(id, "a", "b")
		}
		s.write(w, drain("1", events))
		s.run(s.db, `{"update": "events", "updates": [{"q": {"id": 3}, "u": {"$set": {"b": "edited"}}}]}`)

		digests, err := sink.Digests(events.Target, []capture.Row{row(1, "a", "b"), row(2, "a", "b")})
		ok(s, err)
		counts := map[apply.Digest]int{}
		events.delete(3)
		events.log = nil
		events.insert(3, "a", "b")
		repair := drain("2", events)
		for _, stored := range s.pages(sink, events) {
			if counts[stored.Digest]++; stored.Digest == (apply.Digest{}) {
				repair.Evictions = append(repair.Evictions, apply.Eviction{Table: events.Table, Ref: stored.Ref})
			}
		}
		expect(s, "digests", counts, map[apply.Digest]int{digests[0]: 4, digests[1]: 1, {}: 1})
		s.write(w, repair)
		s.equal(events)
	})
}

func TestMergedSourcesKeepToTheirOwnDocuments(t *testing.T) { onBoth(t, mergedSourcesKeepToTheirOwn) }

func mergedSourcesKeepToTheirOwn(s *site) {
	client := s.client()
	var all []*table
	// One name is the start of the others.
	for seed, source := range []string{"eu1", "eu", "eu10"} {
		sink := client.Sink(mongodb.SinkOptions{Source: source, Database: s.db.Name(), Merge: true})
		orders, events := keyed("orders"), keyless("events")
		orders.source, events.source = source, source
		s.scenario(uint64(seed), 10, []int{30}, orders, events).play(sink, 4)

		w := s.open(sink, orders, events)
		for _, t := range []*table{orders, events} {
			t.truncate()
			t.fill(seed, 9)
		}
		s.write(w, drain("last", orders, events))
		all = append(all, orders, events)
		s.equal(all...)
		expect(s, "keys", len(s.pages(sink, orders)), 10-seed)
		expect(s, "rows", len(s.pages(sink, events)), 10-seed)
		held, err := sink.Holds(s.Context(), orders.Target, []capture.Row{key(0), key(9)})
		ok(s, err)
		expect(s, fmt.Sprint(source, " holds"), held, []bool{seed == 0, true})
		if slices.ContainsFunc(s.pages(sink, orders), func(stored apply.Stored) bool { return stored.Key == nil }) {
			s.Fatal("an _id did not convert back to its key")
		}
	}
}
