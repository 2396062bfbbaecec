package mongodb_test

import (
	"errors"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/rowtide/rowtide/apply"
	"github.com/rowtide/rowtide/apply/mongodb"
	"github.com/rowtide/rowtide/internal/testserver"
)

// refuses checks that Check and Prepare both refuse the last of the tables.
func (s *site) refuses(sink *mongodb.Sink, words string, tables ...*table) {
	s.Helper()
	w := s.acquire(sink)
	_, err := w.Prepare(s.Context(), targets(tables...))
	for _, err := range []error{err, sink.Check(s.Context(), targets(tables...))} {
		refused(s.T, err, words)
		if target, is := errors.AsType[*apply.TargetError](err); !is || target.Table != tables[len(tables)-1].Table.Name {
			s.Fatalf("%v is not an error of the table", err)
		}
	}
	ok(s, w.Close(s.Context()))
}

func (s *site) indexNames(collection string) (names []string) {
	s.Helper()
	indexes, err := s.db.Collection(collection).Indexes().ListSpecifications(s.Context())
	ok(s, err)
	for _, index := range indexes {
		names = append(names, index.Name)
	}
	return names
}

func TestForeignDocumentsNeedAdopt(t *testing.T) {
	onBoth(t, func(s *site) {
		fresh, orders, sink := keyed("fresh"), keyed("orders"), s.sink()
		s.run(s.db, `{"insert": "orders", "documents": [{"_id": 1, "theirs": true}]}`)
		s.refuses(sink, "adopt: true", fresh, orders)
		names, err := s.db.ListCollectionNames(s.Context(), bson.M{})
		ok(s, err)
		expect(s, "collections", names, []string{"orders"})
		expect(s, "documents", s.count("orders", bson.M{"theirs": true}), 1)

		orders.Adopt = true
		w := s.acquire(sink)
		for range 2 { // until marks have been stored
			expect(s, "contents", s.prepare(w, fresh, orders), []apply.Content{apply.Unclaimed, apply.Adopted})
		}
		s.write(w, drain("1"))
		ok(s, w.Close(s.Context()))
		orders.Adopt = false
		expect(s, "contents", s.prepare(s.acquire(sink), fresh, orders), []apply.Content{apply.Claimed, apply.Claimed})

		orders.Adopt = true
		s.refuses(s.client().Sink(mongodb.SinkOptions{Source: "other", Database: s.db.Name(), Merge: true}), `the source "shop"`, orders)
		s.options.Deployment = "staging"
		s.refuses(s.sink(), `the deployment "default"`, orders)
	})
}

func TestUnfitTargets(t *testing.T) {
	s := onReplicaSet(t)
	sink := s.sink()
	s.run(s.db, `{"create": "log", "capped": true, "size": 4096}`)
	s.run(s.db, `{"create": "recent", "viewOn": "log", "pipeline": []}`)
	s.run(s.db, `{"create": "names", "collation": {"locale": "en", "strength": 1}}`)
	for name, words := range map[string]string{
		"log": "capped", "recent": "is a view", "names": "collation", "a$b": "has a $", "system.x": "starts", strings.Repeat("x", 255): "too long",
	} {
		orders := keyed("orders")
		orders.Collection = name
		s.refuses(sink, words, orders)
	}
	twin := keyed("twin")
	twin.Collection = "orders"
	s.refuses(sink, "public.orders also goes", keyed("orders"), twin)
	twin.Indexes = [][]string{{"nope"}}
	s.refuses(sink, `"nope"`, twin)
}

func TestDroppedCollectionIsNoticed(t *testing.T) {
	onBoth(t, func(s *site) {
		orders, sink := keyed("orders"), s.sink()
		w := s.open(sink, orders)
		s.write(w, drain("1", orders))
		ok(s, s.db.Collection("orders").Drop(s.Context()))
		orders.insert(1, "a", "b")
		s.outage(w.Write(s.Context(), drain("2", orders)))
		ok(s, w.Close(s.Context()))

		w = s.acquire(sink)
		expect(s, "mark", string(w.Checkpoint().Marks["at"]), "1")
		expect(s, "contents", s.prepare(w, orders), []apply.Content{apply.Unclaimed})
		ok(s, s.db.Collection("orders").Drop(s.Context()))
		s.awaitFailure(w, "dropped")
	})
}

// awaitFailure writes nothing until that fails.
func (s *site) awaitFailure(w apply.Writer, word string) {
	s.Helper()
	testserver.Eventually(s, "an idle writer notices", func() error {
		if _, err := w.Write(s.Context(), apply.Batch{}); err == nil || !strings.Contains(err.Error(), word) {
			return errors.Join(errors.New("not yet"), err)
		}
		return nil
	})
}

func TestTruncateKeepsIndexesAndValidator(t *testing.T) {
	onBoth(t, func(s *site) {
		users := keyed("users")
		users.Indexes = [][]string{{"a"}, {"b", "id"}}
		s.guard(users)
		w := s.open(s.sink(), users)
		users.fill(1, 41000) // more than a page
		s.write(w, drain("1", users))
		users.truncate()
		users.fill(40990, 41010)
		s.write(w, drain("2", users))
		s.equal(users)
		expect(s, "indexes", s.indexNames("users"), []string{"_id_", "mine", "b_1_id_1"})
		users.insert(1, "secret-invalid", "b")
		_, err := w.Write(s.Context(), drain("3", users))
		refused(s.T, err, "validator")
	})
}
