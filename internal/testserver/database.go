package testserver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
)

// Database is a PostgreSQL database owned by an ordinary role of its own.
type Database struct {
	Server   *Postgres
	Name     string
	Owner    string
	URL      string // connects as Owner
	SuperURL string // only for set-up that a provider would do, such as CREATE EXTENSION
}

// A DatabaseOption changes how a database or its owner is created.
type DatabaseOption struct{ roleClause, databaseClause string }

// Replication gives the owner the REPLICATION attribute, which slots need.
var Replication = DatabaseOption{roleClause: " REPLICATION"}

// Encoding sets the database's encoding, such as LATIN1. The default is UTF8.
func Encoding(name string) DatabaseOption {
	return DatabaseOption{databaseClause: " ENCODING " + literal(name)}
}

// Locale sets the database's locale to one that the system has. The default is C.
func Locale(name string) DatabaseOption {
	return DatabaseOption{databaseClause: " LOCALE " + literal(name)}
}

// CreateDatabase creates a database, and a role of the same name that owns it.
func (p *Postgres) CreateDatabase(ctx context.Context, name string, options ...DatabaseOption) (*Database, error) {
	role := createRole(name)
	database := fmt.Sprintf("CREATE DATABASE %[1]s OWNER %[1]s TEMPLATE template0", identifier(name))
	for _, option := range options {
		role += option.roleClause
		database += option.databaseClause
	}
	if err := p.superExec(ctx, role, database); err != nil {
		return nil, fmt.Errorf("creating database %s: %w", name, err)
	}
	return (&Database{Name: name, Owner: name}).On(p), nil
}

// NewDatabase creates a database for one test, and drops it afterwards along with its slots.
func (p *Postgres) NewDatabase(t testing.TB, options ...DatabaseOption) *Database {
	t.Helper()
	d, err := p.CreateDatabase(t.Context(), UniqueName("db"), options...)
	must(t, err)
	t.Cleanup(func() {
		if !p.server.running() {
			return
		}
		if err := d.Drop(context.Background()); err != nil {
			t.Error(err)
		}
	})
	return d
}

// On is the same database on another server: a standby, or a cluster that it was restored into.
func (d *Database) On(p *Postgres) *Database {
	return &Database{Server: p, Name: d.Name, Owner: d.Owner, URL: p.URL(d.Owner, d.Name), SuperURL: p.SuperURL(d.Name)}
}

// Drop ends the database's connections, and drops it and its slots. Its roles stay.
func (d *Database) Drop(ctx context.Context) error {
	// DROP DATABASE takes idle slots with it, but refuses while one is active.
	return retry(ctx, probeTimeout, func() error {
		return d.Server.superExec(ctx,
			"SELECT pg_terminate_backend(active_pid, 1000) FROM pg_replication_slots WHERE database = "+literal(d.Name),
			"DROP DATABASE IF EXISTS "+identifier(d.Name)+" WITH (FORCE)")
	})
}

// Role is an ordinary role with no rights but those of PUBLIC. Its URL connects to the database that made it.
type Role struct{ Name, URL string }

// CreateRole creates an ordinary role.
func (d *Database) CreateRole(ctx context.Context, name string) (Role, error) {
	return Role{Name: name, URL: d.Server.URL(name, d.Name)}, d.Server.superExec(ctx, createRole(name))
}

// NewRole creates an ordinary role whose name needs no quoting.
func (d *Database) NewRole(t testing.TB) Role {
	t.Helper()
	role, err := d.CreateRole(t.Context(), UniqueName("role"))
	must(t, err)
	return role
}

// Exec runs SQL as the owner on a new connection, so a SET or BEGIN does not carry over, and a loop is better served
// by Connect. Without arguments it may hold several statements, which then form one transaction.
func (d *Database) Exec(t testing.TB, sql string, args ...any) {
	t.Helper()
	execOnce(t, d.URL, sql, args)
}

// SuperExec is Exec as the superuser.
func (d *Database) SuperExec(t testing.TB, sql string, args ...any) {
	t.Helper()
	execOnce(t, d.SuperURL, sql, args)
}

// Scalar runs, as the owner, a query that gives one value.
func Scalar[T any](t testing.TB, d *Database, sql string, args ...any) T {
	t.Helper()
	conn := dial(t, d.URL)
	defer conn.Close(context.Background())
	var value T
	if err := conn.QueryRow(context.Background(), sql, args...).Scan(&value); err != nil {
		t.Fatalf("%v\nin: %s", err, sql)
	}
	return value
}

// Major is the server's major version.
func (d *Database) Major(t testing.TB) int {
	t.Helper()
	return Scalar[int](t, d, "SELECT current_setting('server_version_num')::int / 10000")
}

// Connect opens a connection as the owner, which closes when the test ends.
func (d *Database) Connect(t testing.TB) *pgx.Conn {
	t.Helper()
	return Connect(t, d.URL)
}

// Connect opens a connection to any URL, such as a [Role]'s, which closes when the test ends.
func Connect(t testing.TB, url string) *pgx.Conn {
	t.Helper()
	conn := dial(t, url)
	t.Cleanup(func() { conn.Close(context.Background()) })
	return conn
}

// Pgbench runs pgbench as the owner until it ends or ctx does, and returns what it printed.
func (d *Database) Pgbench(ctx context.Context, args ...string) (string, error) {
	var out bytes.Buffer
	cmd := exec.CommandContext(ctx, d.Server.Program("pgbench"), args...)
	cmd.Args = append(cmd.Args, d.URL)
	cmd.Stdout, cmd.Stderr = &out, &out
	pgbench, err := startChild(cmd, syscall.SIGKILL)
	if err != nil {
		return "", err
	}
	<-pgbench.done
	if !cmd.ProcessState.Success() {
		err = errors.Join(ctx.Err(), fmt.Errorf("pgbench %s: %s\n%s", strings.Join(args, " "), cmd.ProcessState, &out))
	}
	return out.String(), err
}

// execOnce avoids the test's context, which has ended by the time that a clean-up function runs.
func execOnce(t testing.TB, url, sql string, args []any) {
	t.Helper()
	conn := dial(t, url)
	defer conn.Close(context.Background())
	if _, err := conn.Exec(context.Background(), sql, args...); err != nil {
		t.Fatalf("%v\nin: %s", err, sql)
	}
}

func dial(t testing.TB, url string) *pgx.Conn {
	t.Helper()
	config, err := pgx.ParseConfig(url)
	must(t, err)
	config.RuntimeParams["client_encoding"] = "UTF8"
	if config.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement {
		// Tests alter tables, which would make cached statements fail.
		config.DefaultQueryExecMode = pgx.QueryExecModeDescribeExec
	}
	conn, err := pgx.ConnectConfig(context.Background(), config)
	must(t, err)
	return conn
}

func createRole(name string) string {
	return "CREATE ROLE " + identifier(name) + " LOGIN PASSWORD " + literal(Password)
}

func identifier(name string) string { return pgx.Identifier{name}.Sanitize() }

func literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }
