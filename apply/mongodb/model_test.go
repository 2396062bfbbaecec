package mongodb_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/rowtide/rowtide/apply"
	"github.com/rowtide/rowtide/apply/mongodb"
	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/testserver"
)

// scenario makes random changes and checks the documents after each round.
type scenario struct {
	*site
	random *rand.Rand
	tables []*table
	// ids bounds the rows' ids, and sizes lists the changes that a round may have for each table.
	ids   int
	sizes []int
	// unique draws the column a from few values, no two rows having the same.
	unique, atomic bool
}

func seeds() uint64 {
	if testserver.Long() {
		return 6
	}
	return 1
}

func (c *scenario) value(t *table) string {
	if t.Table.Key == nil {
		return fmt.Sprint(c.random.IntN(2))
	}
	return fmt.Sprint(c.random.IntN(1 << 30))
}

// free returns a value for the column a.
func (c *scenario) free(t *table) string {
	if !c.unique {
		return c.value(t)
	}
	taken := map[string]bool{}
	for _, rows := range t.rows {
		taken[rows[0].A] = true
	}
	for {
		if a := fmt.Sprint(c.random.IntN(c.ids + 1)); !taken[a] {
			return a
		}
	}
}

func (c *scenario) change(t *table) {
	id, other, a, b := c.random.IntN(c.ids), c.random.IntN(c.ids), c.free(t), c.value(t)
	dice := c.random.IntN(10)
	if t.rows[id] == nil || t.Table.Key == nil && dice >= 7 {
		t.insert(id, a, b)
		if dice == 0 && t.Table.Key != nil {
			t.log[len(t.log)-1].Op = capture.Read
		}
		return
	}
	if c.random.IntN(3) == 0 {
		a = same
	}
	if c.random.IntN(3) == 0 {
		b = same
	}
	switch {
	case dice < 2:
		t.delete(id)
	case dice < 4 && t.rows[other] == nil:
		t.move(id, other, a, b)
	default:
		t.update(id, a, b)
	}
}

// play sometimes restarts the Writer, and then replays the keyed tables' latest batches.
func (c *scenario) play(sink *mongodb.Sink, rounds int) {
	w := c.open(sink, c.tables...)
	var history []apply.Batch
	for round := range rounds {
		// The source is ahead of all but the last batch of a round.
		var batches []apply.Batch
		at := fmt.Sprint(round)
		for range 1 + c.random.IntN(3) {
			for _, t := range c.tables {
				size := c.sizes[c.random.IntN(len(c.sizes))]
				truncateAt := c.random.IntN(12 * size)
				for i := range size {
					if i == truncateAt {
						t.truncate()
					}
					c.change(t)
				}
			}
			batch := drain(at, c.tables...)
			batch.Atomic = c.atomic
			batches = append(batches, batch)
		}
		if c.random.IntN(4) == 0 {
			ok(c, w.Close(c.Context()))
			w = c.open(sink, c.tables...)
			for _, batch := range history[max(0, len(history)-1-c.random.IntN(4)):] {
				batch.Changes = slices.DeleteFunc(slices.Clone(batch.Changes), func(ch capture.Change) bool { return ch.Table.Key == nil })
				c.write(w, batch)
			}
		}
		for _, batch := range batches {
			if !slices.ContainsFunc(c.tables, func(t *table) bool { return t.Table.Key == nil }) && c.random.IntN(3) == 0 {
				w = c.interrupt(sink, w, batch)
			}
			c.write(w, batch)
		}
		history = append(history, batches...)
		c.equal(c.tables...)
		if got := c.load(sink); string(got.Marks["at"]) != at || got.Inexact {
			c.Fatalf("after round %s the checkpoint is %+v", at, got)
		}
	}
	ok(c, w.Close(c.Context()))
}

// interrupt stops a Write of keyed tables at one of its lookups, and returns the next Writer.
func (c *scenario) interrupt(sink *mongodb.Sink, w apply.Writer, batch apply.Batch) apply.Writer {
	lookup, left, down := batch.Lookup, c.random.IntN(4), errors.New("the source is down")
	batch.Lookup = func(ctx context.Context, table *capture.Table, keys []capture.Row) ([]capture.Change, error) {
		if left--; left < 0 {
			return nil, down
		}
		return lookup(ctx, table, keys)
	}
	if _, err := w.Write(c.Context(), batch); !errors.Is(err, down) {
		ok(c, err)
	}
	ok(c, w.Close(c.Context()))
	return c.open(sink, c.tables...)
}

func (s *site) scenario(seed uint64, ids int, sizes []int, tables ...*table) *scenario {
	s.Logf("seed %d", seed)
	return &scenario{site: s, random: rand.New(rand.NewPCG(seed, 0)), ids: ids, sizes: sizes, tables: tables}
}

func TestRandomSmallBatches(t *testing.T) {
	onBoth(t, func(s *site) {
		for seed := range seeds() {
			s.scenario(seed, 30, []int{1, 5, 60}, keyed(fmt.Sprint("k", seed)), keyless(fmt.Sprint("n", seed))).play(s.sink(), 40)
		}
	})
}

func TestRandomLargeBatches(t *testing.T) {
	onBoth(t, func(s *site) {
		for seed := range seeds() {
			s.scenario(seed, 3000, []int{50, 2500}, keyed(fmt.Sprint("k", seed)), keyless(fmt.Sprint("n", seed))).play(s.sink(), 6)
		}
	})
}

func TestRandomBatchesUnderAUniqueIndex(t *testing.T) {
	onBoth(t, func(s *site) {
		for seed := range seeds() {
			users := keyed(fmt.Sprint("users", seed))
			s.uniqueIndex(users, "")
			c := s.scenario(seed, 25, []int{2, 10, 60}, users)
			c.unique = true
			c.play(s.sink(), 15)
		}
	})
}

func TestRandomAtomicBatches(t *testing.T) {
	s := onReplicaSet(t)
	for seed := range seeds() {
		users := keyed(fmt.Sprint("users", seed))
		s.uniqueIndex(users, "")
		c := s.scenario(seed, 25, []int{2, 10, 60}, users, keyed(fmt.Sprint("k", seed)))
		c.unique, c.atomic = true, true
		c.play(s.sink(), 15)
	}
}

// uniqueIndex makes a user's index on the column a. More is empty or starts with a comma.
func (s *site) uniqueIndex(t *table, more string) {
	s.Helper()
	s.run(s.db, fmt.Sprintf(`{"createIndexes": %q, "indexes": [{"key": {"a": 1}, "name": "mine", "unique": true %s}]}`, t.Table.Name.Table, more))
}
