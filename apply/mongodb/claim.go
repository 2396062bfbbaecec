package mongodb

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// claim is a document of the claims collection. It is void once the collection
// with its UUID is gone.
type claim struct {
	Version    int         `bson:"v"`
	Revision   int64       `bson:"revision"`
	UUID       bson.Binary `bson:"uuid"`
	Deployment string      `bson:"deployment"`
	Merge      bool        `bson:"merge"`
	Claimants  []claimant  `bson:"claimants"`
}

type claimant struct {
	Source string `bson:"source"`
	Schema string `bson:"schema"`
	Table  string `bson:"table"`
}

func (c *candidate) claimID() bson.D {
	return bson.D{{Key: "database", Value: c.collection.Database().Name()}, {Key: "collection", Value: c.collection.Name()}}
}

func (c *candidate) claimed() bool {
	return c.info != nil && c.claim != nil && c.claim.UUID.Equal(c.info.Info.UUID)
}

// vet reads the candidate's claim, and refuses a collection that is not ours to write.
func (s *Sink) vet(ctx context.Context, c *candidate) error {
	occupied := false
	if c.info != nil {
		if err := c.unfit(); err != nil {
			return err
		}
		// The claim is read second because another source claims before it writes.
		err := each(ctx, c.collection, bson.M{}, options.Find().SetLimit(1).SetProjection(onlyID), func(bson.Raw) error {
			occupied = true
			return nil
		})
		if err != nil {
			return err
		}
	}
	var err error
	if c.claim, err = readOne[claim](ctx, s.client.collection(claims), bson.M{"_id": c.claimID()}); err != nil {
		return err
	}

	const elsewhere = "drop it, or choose another with the settings database or collection"
	table, name := c.Table.Name, namespace(c.collection)
	if !c.claimed() {
		if occupied && !c.Adopt {
			return refuseTarget(table, "%s holds documents that this deployment did not write; "+
				"set adopt: true to make them equal to the table, or %s", name, elsewhere)
		}
		return nil
	}
	other := slices.IndexFunc(c.claim.Claimants, func(o claimant) bool { return o.Source != s.options.Source })
	switch {
	case c.claim.Deployment != s.client.options.Deployment:
		return refuseTarget(table, "%s belongs to the deployment %q; %s", name, c.claim.Deployment, elsewhere)
	case other >= 0 && (!c.claim.Merge || !s.options.Merge):
		return refuseTarget(table, "%s belongs to the source %q, and only sources with merge: true share a collection; %s",
			name, c.claim.Claimants[other].Source, elsewhere)
	case occupied && c.claim.Merge != s.options.Merge:
		return refuseTarget(table, "%s was written with merge: %t, which gives every document another _id; %s", name, c.claim.Merge, elsewhere)
	}
	return nil
}

// stake creates a vetted candidate's collection if need be, and records it as ours.
func (s *Sink) stake(ctx context.Context, c *candidate) error {
	me := claimant{Source: s.options.Source, Schema: c.Table.Name.Schema, Table: c.Table.Name.Table}
	for {
		if c.info == nil {
			if err := create(ctx, c.collection); err != nil {
				return err
			}
		} else {
			if c.claimed() && c.claim.Merge == s.options.Merge && slices.Contains(c.claim.Claimants, me) {
				return nil
			}
			if won, err := s.replaceClaim(ctx, c, me); won || err != nil {
				return err
			}
		}
		infos, err := s.describe(ctx, c.shape)
		if err != nil {
			return err
		}
		c.info = infos[c.collection.Name()]
		if err := s.vet(ctx, c); err != nil {
			return err
		}
	}
}

// replaceClaim reports false if another source changed the claim since it was vetted.
func (s *Sink) replaceClaim(ctx context.Context, c *candidate, me claimant) (bool, error) {
	next := claim{Version: stateVersion, UUID: c.info.Info.UUID, Deployment: s.client.options.Deployment, Merge: s.options.Merge}
	if c.claim != nil {
		next.Revision = c.claim.Revision
	}
	if c.claimed() {
		next.Claimants = slices.DeleteFunc(c.claim.Claimants, func(o claimant) bool { return o.Source == me.Source })
	}
	unchanged := bson.M{"_id": c.claimID(), "revision": next.Revision}
	next.Revision++
	next.Claimants = append(next.Claimants, me)
	return upsert(ctx, s.client.collection(claims), unchanged, bson.M{"$set": next})
}
