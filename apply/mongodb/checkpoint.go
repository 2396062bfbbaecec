package mongodb

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"

	"github.com/rowtide/rowtide/apply"
	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/fault"
)

// checkpoint is a document of the checkpoints collection. It also has an epoch
// and a counter, which make it the fence of the transaction that updates it.
type checkpoint struct {
	Marks map[string]string `bson:"marks"`
	// Tables gives the UUID of the collection that the marks describe, for each
	// table. It is stored with the marks, so that a collection which was made
	// anew is reported as such until the marks have taken that into account.
	Tables  map[string]bson.Binary `bson:"tables"`
	Inexact bool                   `bson:"inexact"`
	Stored  time.Time              `bson:"stored"`
}

func tableField(name capture.Name) string {
	return fieldName(name.Schema) + "/" + fieldName(name.Table)
}

func (c *checkpoint) public(owner string) (apply.Checkpoint, error) {
	marks := make(apply.Marks, len(c.Marks))
	for field, value := range c.Marks {
		name, err := fieldText(field)
		if err != nil {
			return apply.Checkpoint{}, fault.Permanentf("the checkpoint has a mark that rowtide did not write: %w", err)
		}
		marks[name] = []byte(value)
	}
	return apply.Checkpoint{Marks: marks, Inexact: c.Inexact, Owner: owner, Stored: c.Stored}, nil
}

// Load reads the checkpoint without becoming the writer.
func (s *Sink) Load(ctx context.Context) (_ apply.Checkpoint, err error) {
	defer s.explain(&err)
	committed := s.client.state.Collection(checkpoints, options.Collection().SetReadConcern(readconcern.Majority()))
	stored := &checkpoint{}
	if err := readState(ctx, committed, bson.M{"_id": s.id()}, func(c checkpoint) { stored = &c }); err != nil {
		return apply.Checkpoint{}, err
	}
	owner := ""
	held := bson.M{"_id": s.id(), "$expr": unexpired}
	if err := readState(ctx, s.client.collection(leases), held, func(l lease) { owner = l.Owner }); err != nil {
		return apply.Checkpoint{}, err
	}
	return stored.public(owner)
}

// storeMarks updates the named marks and leaves the others.
func (w *writer) storeMarks(ctx context.Context, marks apply.Marks, inexact bool) error {
	put, drop := bson.M{"inexact": inexact}, bson.M{}
	change := bson.M{"$inc": bson.M{"writes": int64(1)}, "$set": put, "$unset": drop}
	for name, value := range marks {
		if value == nil {
			drop["marks."+fieldName(name)] = true
		} else {
			put["marks."+fieldName(name)] = string(value)
		}
	}
	if len(marks) > 0 {
		change["$currentDate"] = bson.M{"stored": true}
		for table, uuid := range w.unrecorded {
			put["tables."+table] = uuid
		}
	}
	matched, err := update(ctx, w.client.collection(checkpoints), bson.M{"_id": w.sink.id(), "epoch": w.lease.epoch}, change)
	return w.fenced(matched, err)
}

// flagInexact precedes a write to a table with no key that is not committed with its marks.
func (w *writer) flagInexact(ctx context.Context) error {
	if w.inexact {
		return nil
	}
	err := w.storeMarks(ctx, nil, true)
	w.inexact = err == nil
	return err
}
