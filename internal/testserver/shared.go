package testserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"testing"
)

// Password is the password of every role and user made here. Tests search output for it.
const Password = "hush-7Qm2x"

var sharedServers struct {
	sync.Mutex
	started []io.Closer
}

// Main runs a package's tests, stops the shared servers and exits. Call it from TestMain.
func Main(m interface{ Run() int }) { os.Exit(Run(m)) }

// Run is Main for a TestMain that has more to do: it returns the exit code.
func Run(m interface{ Run() int }) int {
	code := m.Run()
	sharedServers.Lock()
	defer sharedServers.Unlock()
	for _, server := range sharedServers.started {
		if err := server.Close(); err != nil {
			fmt.Fprintln(os.Stderr, "testserver:", err)
			code = 1
		}
	}
	return code
}

// Long reports whether slow and full-size tests were asked for, with ROWTIDE_LONG=1.
func Long() bool { return os.Getenv("ROWTIDE_LONG") == "1" }

var (
	logicalPostgres = shared(StartPostgres, PostgresOptions{WALLevel: "logical"})
	replicaPostgres = shared(StartPostgres, PostgresOptions{WALLevel: "replica"})
	replicaSetMongo = shared(StartMongo, MongoOptions{})
	standaloneMongo = shared(StartMongo, MongoOptions{Standalone: true})
)

// LogicalPostgres is the test binary's shared server with wal_level=logical.
func LogicalPostgres(t testing.TB) *Postgres {
	t.Helper()
	return logicalPostgres(t)
}

// ReplicaPostgres is the test binary's shared server with wal_level=replica, which allows no logical slot.
func ReplicaPostgres(t testing.TB) *Postgres {
	t.Helper()
	return replicaPostgres(t)
}

// SharedMongo is the test binary's shared replica set of one member.
func SharedMongo(t testing.TB) *Mongo {
	t.Helper()
	return replicaSetMongo(t)
}

// StandaloneMongo is the test binary's shared server without replication.
func StandaloneMongo(t testing.TB) *Mongo {
	t.Helper()
	return standaloneMongo(t)
}

// shared returns a function that starts a server on its first call and leaves it to Main to close.
func shared[S io.Closer, O any](start func(context.Context, O) (S, error), options O) func(testing.TB) S {
	once := sync.OnceValues(func() (S, error) {
		server, err := start(context.Background(), options)
		if err == nil {
			sharedServers.Lock()
			defer sharedServers.Unlock()
			sharedServers.started = append(sharedServers.started, server)
		}
		return server, err
	})
	return func(t testing.TB) S {
		t.Helper()
		server, err := once()
		must(t, err)
		return server
	}
}

// owned fails the test if a server did not start, and otherwise closes it when the test ends.
func owned[S io.Closer](t testing.TB, server S, err error) S {
	t.Helper()
	must(t, err)
	t.Cleanup(func() {
		if err := server.Close(); err != nil {
			t.Error(err)
		}
	})
	return server
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var names atomic.Int64

// UniqueName returns prefix with a number that this program uses once. No such name is the start of another.
func UniqueName(prefix string) string { return fmt.Sprintf("%s%05d", prefix, names.Add(1)) }

// closeOnError, deferred, undoes a start that failed halfway.
func closeOnError(server io.Closer, err *error) {
	if *err != nil {
		*err = errors.Join(*err, server.Close())
	}
}
