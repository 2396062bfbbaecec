package testserver_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/rowtide/rowtide/internal/testserver"
)

func TestProxyStallsAndCuts(t *testing.T) {
	t.Parallel()
	db := testserver.ReplicaPostgres(t).NewDatabase(t)
	proxy := testserver.NewProxy(t, db.Server.Addr)
	conn := testserver.Connect(t, proxy.URL(db.URL))

	proxy.Stall()
	answer := make(chan error, 1)
	go func() { answer <- conn.Ping(t.Context()) }()
	select {
	case err := <-answer:
		t.Fatalf("a stalled connection answered: %v", err)
	case <-time.After(300 * time.Millisecond):
	}
	proxy.Resume()
	must(t, <-answer)

	proxy.Cut()
	expect(t, "the old connection failed", conn.Ping(t.Context()) != nil, true)
	_, err := pgx.Connect(t.Context(), proxy.URL(db.URL))
	expect(t, "a new connection failed", err != nil, true)
	proxy.Resume()
	must(t, testserver.Connect(t, proxy.URL(db.URL)).Ping(t.Context()))
}

func TestMongoClientCannotAvoidProxy(t *testing.T) {
	t.Parallel()
	m := testserver.SharedMongo(t)
	proxy := testserver.NewProxy(t, m.Addr)
	client, err := mongo.Connect(options.Client().ApplyURI(proxy.URL(m.URL)))
	must(t, err)
	must(t, client.Ping(t.Context(), nil))

	proxy.Cut()
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	defer client.Disconnect(ctx)
	expect(t, "ping failed", client.Ping(ctx, nil) != nil, true)
}
