package mongodb

import (
	"cmp"
	"fmt"
	"strings"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/rowtide/rowtide/apply"
	"github.com/rowtide/rowtide/apply/mongodb/internal/document"
	"github.com/rowtide/rowtide/capture"
)

// SinkOptions say where one source's tables go.
type SinkOptions struct {
	Source string
	// Database holds the collections. The default is Source.
	Database string
	// Merge shares the collections with the deployment's other merging sources.
	Merge bool
}

// Sink is the destination of one source. It is safe for concurrent use.
type Sink struct {
	client   *Client
	options  SinkOptions
	database *mongo.Database

	mu     sync.Mutex
	shapes map[capture.Name]*shape
}

var _ apply.Mirror = (*Sink)(nil)

// Sink returns the destination of a source. It connects to nothing.
func (c *Client) Sink(o SinkOptions) *Sink {
	o.Database = cmp.Or(o.Database, o.Source)
	return &Sink{client: c, options: o, database: c.mongo.Database(o.Database), shapes: map[capture.Name]*shape{}}
}

// shape is a Target with its collection and its compiled conversion.
type shape struct {
	apply.Target
	collection *mongo.Collection
	codec      *document.Codec
	// prefix starts each _id of this source in a shared collection, and is otherwise nil.
	prefix bson.D
}

func (s *Sink) shapeOf(target apply.Target) (*shape, error) {
	name := target.Table.Name
	s.mu.Lock()
	defer s.mu.Unlock()
	known := s.shapes[name]
	if known != nil && known.Table == target.Table && known.Collection == target.Collection &&
		known.TimestampStrings == target.TimestampStrings {
		same := *known
		same.Target = target
		return &same, nil
	}

	compiled := &shape{Target: target, collection: s.database.Collection(cmp.Or(target.Collection, document.CollectionName(name)))}
	settings := document.Options{TimestampStrings: target.TimestampStrings}
	if s.options.Merge {
		settings.MergeSource = s.options.Source
		compiled.prefix = bson.D{{Key: "source", Value: s.options.Source}}
	}
	var err error
	if compiled.codec, err = document.Compile(target.Table, settings); err != nil {
		return nil, refuseTarget(name, "%w", err)
	}
	s.shapes[name] = compiled
	return compiled, nil
}

func (s *shape) keyless() bool { return len(s.Table.Key) == 0 }

// owns reports false for another source's document in a shared collection.
func (s *shape) owns(stored bson.Raw) bool {
	source, _ := stored.Lookup("_id", "source").StringValueOK()
	return s.prefix == nil || source == s.prefix[0].Value
}

func checkDatabaseName(name string) error {
	switch {
	case name == "" || len(name) > 63 || strings.ContainsAny(name, "/\\. \"$\x00"):
		return fmt.Errorf(`the MongoDB database name %q must have 1 to 63 bytes and none of / \ . " $ or a space`, name)
	case name == "admin" || name == "config" || name == "local":
		return fmt.Errorf("the database %q is MongoDB's own", name)
	}
	return nil
}
