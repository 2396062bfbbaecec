package testserver_test

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/rowtide/rowtide/internal/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s = %v, want %v", what, got, want)
	}
}

func TestSharedPostgres(t *testing.T) {
	t.Parallel()
	for level, server := range map[string]*testserver.Postgres{
		"logical": testserver.LogicalPostgres(t), "replica": testserver.ReplicaPostgres(t),
	} {
		db := server.NewDatabase(t, testserver.Encoding("LATIN1"), testserver.Locale("C"))
		expect(t, "wal_level", testserver.Scalar[string](t, db, `SHOW wal_level`), level)
		expect(t, "bytes in é", testserver.Scalar[int](t, db, `SELECT octet_length($1::text)`, "é"), 1)
		expect(t, "privileged", testserver.Scalar[bool](t, db,
			`SELECT rolsuper OR rolreplication OR rolcreaterole FROM pg_roles WHERE rolname = current_user`), false)
	}
}

func TestSharedMongo(t *testing.T) {
	t.Parallel()
	for setName, server := range map[string]*testserver.Mongo{"rs": testserver.SharedMongo(t), "": testserver.StandaloneMongo(t)} {
		var name string
		t.Run("set="+setName, func(t *testing.T) {
			db := server.NewDatabase(t)
			name = db.Name()
			_, err := db.Collection("c").InsertOne(t.Context(), bson.M{"_id": 1})
			must(t, err)
			var hello struct {
				SetName string `bson:"setName"`
			}
			must(t, db.RunCommand(t.Context(), bson.M{"hello": 1}).Decode(&hello))
			expect(t, "set name", hello.SetName, setName)
		})
		left, err := server.Client.ListDatabaseNames(t.Context(), bson.M{"name": name})
		must(t, err)
		expect(t, "databases left", len(left), 0)
	}
}
