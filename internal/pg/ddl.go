package pg

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/rowtide/rowtide/capture"
)

// Install runs the steps that are not done, in order. Each has a transaction of
// its own and waits only briefly for its locks, so that the application's
// writes never queue behind us for long; it is tried again until ctx ends.
func Install(ctx context.Context, admin *pgxpool.Pool, steps []capture.Step) error {
	for _, step := range steps {
		if step.Done {
			continue
		}
		sql := step.Up
		if !step.Alone {
			// Several statements in one message are one transaction.
			sql = "SET LOCAL lock_timeout = 200; SET LOCAL statement_timeout = 0; " + sql
		}
		pauses := &backoff.ExponentialBackOff{InitialInterval: 300 * time.Millisecond, Multiplier: 1.5, RandomizationFactor: 0.3, MaxInterval: 3 * time.Second}
		_, err := backoff.Retry(ctx, func() (struct{}, error) {
			err := admin.AcquireFunc(ctx, func(conn *pgxpool.Conn) error { return conn.Conn().PgConn().Exec(ctx, sql).Close() })
			if code := Code(err); err != nil && code != "55P03" && code != "40P01" {
				err = backoff.Permanent(err)
			}
			return struct{}{}, err
		}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(0), backoff.WithNotify(func(error, time.Duration) {
			slog.Info("waiting for another transaction to release its lock", "step", step.ID)
		}))
		if err != nil {
			return fmt.Errorf("%s: %w", step.ID, err)
		}
	}
	return nil
}
