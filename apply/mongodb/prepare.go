package mongodb

import (
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/rowtide/rowtide/apply"
	"github.com/rowtide/rowtide/capture"
)

// indexTimeout allows for building an index on a large collection.
const indexTimeout = 6 * time.Hour

// destination is a claimed target.
type destination struct {
	*shape
	uuid    bson.Binary
	routing []string
	parked  map[rowID]bool
	// inserts and reads are what became of the latest rows that were taken for new.
	inserts, reads habit
}

func (w *writer) Prepare(ctx context.Context, targets []apply.Target) (_ []apply.Content, err error) {
	defer w.sink.explain(&err)
	if err := w.lease.check(); err != nil {
		return nil, err
	}
	ctx, leave := w.enter(ctx, &err)
	defer leave()
	candidates, err := w.sink.survey(ctx, w.topology, targets)
	if err != nil {
		return nil, err
	}
	parked, err := w.sink.parkedIDs(ctx)
	if err != nil {
		return nil, err
	}

	contents := make([]apply.Content, len(targets))
	destinations := make(map[*capture.Table]*destination, len(targets))
	unrecorded := map[string]bson.Binary{}
	for i, c := range candidates {
		if err := w.sink.stake(ctx, c); err != nil {
			return nil, err
		}
		if err := c.createIndexes(ctx); err != nil {
			return nil, err
		}
		d := &destination{shape: c.shape, uuid: c.info.Info.UUID, routing: c.routing, parked: parked[c.Table.Name]}
		if contents[i], err = w.content(ctx, d); err != nil {
			return nil, err
		}
		if contents[i] != apply.Claimed {
			unrecorded[tableField(d.Table.Name)] = d.uuid
		}
		destinations[d.Table] = d
	}
	w.destinations, w.unrecorded = destinations, unrecorded
	w.watched.Store(&watchlist{candidates: candidates})
	return contents, nil
}

func (w *writer) content(ctx context.Context, d *destination) (apply.Content, error) {
	if w.recorded[tableField(d.Table.Name)].Equal(d.uuid) {
		return apply.Claimed, nil
	}
	some, err := d.idsAfter(ctx, nil, 1)
	if len(some) > 0 {
		return apply.Adopted, err
	}
	return apply.Unclaimed, err
}

// createIndexes adds the target's indexes, except where one has the same fields already.
func (s *shape) createIndexes(ctx context.Context) error {
	if len(s.Indexes) == 0 {
		return nil
	}
	existing, err := s.indexes(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, indexTimeout)
	defer cancel()
	for _, columns := range s.Indexes {
		var key bson.D
		for _, column := range columns {
			key = append(key, bson.E{Key: s.codec.Field(s.Table.Column(column)), Value: 1})
		}
		if slices.ContainsFunc(existing, func(index indexInfo) bool {
			parts, _ := index.Key.Elements()
			return slices.EqualFunc(parts, key, func(part bson.RawElement, field bson.E) bool {
				return part.Key() == field.Key && part.Value().IsNumber()
			})
		}) {
			continue
		}
		_, err := s.collection.Indexes().CreateOne(ctx, mongo.IndexModel{Keys: key})
		// A bad specification, too many indexes, a name in use, or arrays in two fields.
		if hasCode(err, 2, 9, 67, 85, 86, 171, 13103) {
			return refuseTarget(s.Table.Name, "MongoDB cannot build the index on %q: %w; change indexes", columns, err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
