package testserver_test

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/rowtide/rowtide/internal/testserver"
)

func insert(t *testing.T, collection *mongo.Collection) {
	t.Helper()
	_, err := collection.InsertOne(t.Context(), bson.M{})
	must(t, err)
}

func count(t *testing.T, collection *mongo.Collection) int64 {
	t.Helper()
	n, err := collection.CountDocuments(t.Context(), bson.M{})
	must(t, err)
	return n
}

func needLong(t *testing.T) {
	t.Helper()
	if !testserver.Long() {
		t.Skip("needs ROWTIDE_LONG=1")
	}
}

func TestMongoWithTLSSurvivesRestarts(t *testing.T) {
	t.Parallel()
	m := testserver.NewMongo(t, testserver.MongoOptions{TLS: true})
	collection := m.NewDatabase(t).Collection("c")
	insert(t, collection)
	m.Crash()
	must(t, m.Start(t.Context()))
	insert(t, collection)
	must(t, m.Restart(t.Context()))
	expect(t, "documents", count(t, collection), 2)

	anonymous := options.Client().ApplyURI(m.URL)
	anonymous.Auth = nil
	client, err := mongo.Connect(anonymous)
	must(t, err)
	defer client.Disconnect(t.Context())
	_, err = client.ListDatabaseNames(t.Context(), bson.M{})
	expectError(t, err, "requires authentication")
}

func TestMongoElectsAnotherPrimary(t *testing.T) {
	needLong(t)
	m := testserver.NewMongo(t, testserver.MongoOptions{Members: 3})
	collection := m.NewDatabase(t).Collection("c")
	insert(t, collection)
	old, err := m.Primary(t.Context())
	must(t, err)
	old.Crash()
	elected, err := m.Primary(t.Context())
	must(t, err)
	expect(t, "same primary", elected == old, false)
	insert(t, collection)
	must(t, m.Start(t.Context()))
	expect(t, "documents", count(t, collection), 2)
}

func TestMongoShards(t *testing.T) {
	needLong(t)
	m := testserver.NewMongo(t, testserver.MongoOptions{Shards: 2})
	db := m.NewDatabase(t)
	must(t, m.Client.Database("admin").RunCommand(t.Context(), bson.D{
		{Key: "shardCollection", Value: db.Name() + ".c"}, {Key: "key", Value: bson.M{"_id": "hashed"}},
	}).Err())
	insert(t, db.Collection("c"))
	var shards []string
	must(t, m.Client.Database("config").Collection("chunks").Distinct(t.Context(), "shard", bson.M{}).Decode(&shards))
	expect(t, "shards with chunks", len(shards), 2)
	must(t, m.Restart(t.Context()))
	expect(t, "documents", count(t, db.Collection("c")), 1)
}
