package mongodb_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/rowtide/rowtide/apply/mongodb"
	"github.com/rowtide/rowtide/capture"
)

// obstacles are values of the column a that guard makes MongoDB refuse.
var obstacles = []struct{ cause, value string }{
	{"16 MB", strings.Repeat("secret", 17<<20/6)},
	{"validator", "secret-invalid"},
	{"unique index on (a)", "secret-taken"},
}

func (s *site) guard(t *table) {
	s.run(s.db, fmt.Sprintf(`{"create": %q, "validator": {"a": {"$ne": "secret-invalid"}}}`, t.Table.Name.Table))
	s.uniqueIndex(t, "")
	t.insert(0, "secret-taken", "b")
}

func (s *site) parkedKeys(sink *mongodb.Sink) (keys []string) {
	s.Helper()
	parked, err := sink.Parked(s.Context())
	ok(s, err)
	for _, p := range parked {
		keys = append(keys, strings.Join(p.Key, ","))
	}
	slices.Sort(keys)
	return keys
}

func TestRefusedRowStops(t *testing.T) {
	onBoth(t, func(s *site) {
		for n, obstacle := range obstacles {
			users, sink := keyed(fmt.Sprint("users", n)), s.sink()
			s.guard(users)
			w := s.open(sink, users)
			s.write(w, drain("good", users))
			users.insert(7, obstacle.value, "b")
			users.insert(8, "small", "b")
			bad := drain("bad", users)
			_, err := w.Write(s.Context(), bad)
			refused(s.T, err, users.Table.Name.String(), `id="7"`, obstacle.cause, "on_error")
			expect(s, "a value is quoted", strings.Contains(err.Error(), "secret"), false)
			expect(s, "mark", string(s.load(sink).Marks["at"]), "good")
			ok(s, w.Close(s.Context()))

			// Once the row is corrected, the same batch goes through.
			users.update(7, "corrected", same)
			w = s.open(sink, users)
			s.write(w, bad)
			s.equal(users)
			ok(s, w.Close(s.Context()))
		}
	})
}

func TestRefusedRowIsParked(t *testing.T) { onBoth(t, parksAndClears) }

func parksAndClears(s *site) {
	s.options.Park = true
	for n, obstacle := range obstacles {
		users, sink := keyed(fmt.Sprint("users", n)), s.sink()
		s.guard(users)
		users.fill(1, 2)
		w := s.open(sink, users)
		s.write(w, drain("1", users))
		users.update(1, obstacle.value, "missed")
		users.update(2, obstacle.value, same)
		users.insert(3, obstacle.value, "b")
		users.insert(4, obstacle.value, "b")
		users.fill(5, 30)
		s.write(w, drain("2", users))
		expect(s, obstacle.cause, s.parkedKeys(sink), []string{"1", "2", "3", "4"})
		expect(s, "documents", len(s.stored(users)), 29)
		parked, err := sink.Parked(s.Context())
		ok(s, err)
		expect(s, "cause is named", strings.Contains(parked[0].Cause, obstacle.cause), true)
		counts, err := sink.ParkedCounts(s.Context())
		ok(s, err)
		expect(s, "counts", counts, map[capture.Name]int64{users.Table.Name: 4})
		expect(s, "a value is stored", strings.Contains(s.run(s.state, `{"find": "parked"}`).String(), "secret"), false)

		ok(s, w.Close(s.Context()))
		w = s.open(sink, users)
		users.update(1, "good", same) // must also bring the b that was missed
		users.update(2, same, "still bad")
		users.delete(3)
		s.write(w, drain("3", users))
		expect(s, "still parked", s.parkedKeys(sink), []string{"2", "4"})
		expect(s, "mended", s.count(users.Table.Name.Table, bson.M{"_id": 1, "a": "good", "b": "missed"}), 1)
		users.truncate()
		s.write(w, drain("4", users))
		expect(s, "parked after a truncate", s.parkedKeys(sink), nil)
		ok(s, w.Close(s.Context()))
	}
}

func TestManyRefusedRowsInALargeBatch(t *testing.T) {
	onBoth(t, func(s *site) {
		s.options.Park = true
		users, sink := keyed("users"), s.sink()
		s.guard(users)
		w := s.open(sink, users)
		s.write(w, drain("1", users))
		users.fill(1, 2000)
		for id := 50; id <= 2000; id += 50 {
			users.update(id, obstacles[1+id/50%2].value, same)
		}
		s.write(w, drain("2", users))
		expect(s, "parked", len(s.parkedKeys(sink)), 40)
		for id := 50; id <= 2000; id += 50 {
			delete(users.rows, id)
		}
		s.equal(users)
	})
}

func TestRefusedRowWithNoKey(t *testing.T) {
	onBoth(t, func(s *site) {
		s.options.Park = true
		events, sink := keyless("events"), s.sink()
		s.guard(events)
		w := s.open(sink, events)
		s.write(w, drain("1", events))
		for n, obstacle := range obstacles {
			events.insert(1+n, obstacle.value, "b")
		}
		events.fill(4, 5)
		s.write(w, drain("2", events))
		expect(s, "parked", len(s.parkedKeys(sink)), 3)
		events.update(1, "good", same)
		events.delete(2)
		events.delete(3)
		s.write(w, drain("3", events))
		expect(s, "parked", s.parkedKeys(sink), nil)
		s.equal(events)
	})
}

func TestUnconvertibleValueIsParked(t *testing.T) {
	s := onReplicaSet(t)
	s.options.Park = true
	orders, events, sink := keyed("orders"), keyless("events"), s.sink()
	for _, t := range []*table{orders, events} {
		t.Table.Columns[1].Type = t.Table.Columns[0].Type
		t.insert(1, "no number", "b")
		t.insert(2, "5", "b")
	}
	s.write(s.open(sink, orders, events), drain("1", orders, events))
	expect(t, "parked", s.parkedKeys(sink), []string{"", "1"})
	expect(t, "documents", []int{s.count("orders", bson.M{"a": 5}), s.count("events", bson.M{"a": 5})}, []int{1, 1})
}

func TestDocumentsAtTheSizeLimit(t *testing.T) {
	onBoth(t, func(s *site) {
		s.options.Park = true
		files, sink := keyed("files"), s.sink()
		w := s.open(sink, files)
		empty, err := bson.Marshal(bson.M{"_id": 1, "id": 1, "a": "", "b": ""})
		ok(s, err)
		most := 16<<20 - len(empty)
		files.insert(0, "small", "")
		files.insert(1, strings.Repeat("x", most), "")
		s.write(w, drain("1", files))
		s.equal(files)
		files.update(1, strings.Repeat("y", most), "")
		s.write(w, drain("2", files))
		s.equal(files)
		files.update(1, same, "z") // only the server can tell that this is too much
		s.write(w, drain("3", files))
		expect(s, "parked", s.parkedKeys(sink), []string{"1"})
	})
}

func TestValuesMoveUnderAUniqueIndex(t *testing.T) {
	onBoth(t, func(s *site) {
		for n, index := range []string{"", `, "collation": {"locale": "en", "strength": 2}`, `, "partialFilterExpression": {"b": "b"}`} {
			users := keyed(fmt.Sprint("users", n))
			s.uniqueIndex(users, index)
			w := s.open(s.sink(), users)
			users.fill(1, 40)
			filled := drain("1", users)
			s.write(w, filled)
			// Each row takes the value of the next, and the last that of the first.
			users.update(1, "aside", same)
			for id := 40; id >= 1; id-- {
				users.update(id, fmt.Sprint("a", id%40+1), same)
			}
			rotated := drain("2", users)
			s.write(w, rotated)
			s.equal(users)
			s.write(w, filled)
			s.write(w, rotated)
			s.equal(users)

			// A copied row is newer than the change that frees its value.
			users.update(1, "freed", same)
			later := drain("4", users)
			users.insert(99, "a2", "b")
			s.write(w, drain("3", users))
			s.write(w, later)
			s.equal(users)
			ok(s, w.Close(s.Context()))
		}
	})
}

func TestAnotherSourceKeepsItsUniqueValue(t *testing.T) {
	s := onReplicaSet(t)
	s.options.Park = true
	ours, theirs := keyed("users"), keyed("users")
	// Under this collation the two sources' names are equal.
	ours.source, theirs.source = "eu1", "eu01"
	s.uniqueIndex(ours, `, "collation": {"locale": "en", "numericOrdering": true}`)
	var sink *mongodb.Sink
	for id, users := range []*table{theirs, ours} {
		sink = s.client().Sink(mongodb.SinkOptions{Source: users.source, Database: s.db.Name(), Merge: true})
		users.insert(id, "taken", "b")
		s.write(s.open(sink, users), drain("1", users))
	}
	s.equal(theirs)
	expect(t, "parked", s.parkedKeys(sink), []string{"1"})
}
