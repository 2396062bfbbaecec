package capture_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/capture/catalog"
	"github.com/rowtide/rowtide/capture/logical"
)

// Follow a table through a logical slot. DATABASE_URL names an empty database
// on a server with wal_level=logical, and an owner who has REPLICATION.
func Example() {
	check := func(err error) {
		if err != nil {
			log.Panic(err)
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	check(err)
	defer pool.Close()
	_, err = pool.Exec(ctx, "CREATE TABLE orders (id int PRIMARY KEY, status text)")
	check(err)

	tables, err := catalog.Describe(ctx, pool, capture.Name{Schema: "public", Table: "orders"})
	check(err)
	source := logical.New(logical.Options{Pool: pool, Consumer: "example"})
	check(source.Install(ctx, tables))
	// Installing no tables removes the slot, which would keep WAL for ever.
	defer func() { check(source.Install(ctx, nil)) }()

	stream, err := source.Open(ctx, tables, nil) // or the Position that was last stored
	check(err)
	defer stream.Close(ctx)

	_, err = pool.Exec(ctx, "INSERT INTO orders VALUES (1, 'new'); UPDATE orders SET status = 'paid'; DELETE FROM orders")
	check(err)

	for seen := 0; seen < 3; {
		batch, err := stream.Read(ctx, capture.Limit{Changes: 1000, Bytes: 1 << 20})
		check(err)
		for _, change := range batch.Changes {
			fmt.Print(change.Op, " ", change.Table.Name, " ", string(change.Keyed()[0].Text))
			if change.Op != capture.Delete {
				fmt.Print(" ", string(change.New[1].Text))
			}
			fmt.Println()
			seen++
		}
		// A real reader first stores the changes, batch.Stale and batch.Position.
		stream.Acknowledge(batch.Position)
	}
	// Output:
	// insert public.orders 1 new
	// update public.orders 1 paid
	// delete public.orders 1
}
