// Package trigger captures changes with audit triggers and a changelog table.
package trigger

import (
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/robfig/cron/v3"

	"github.com/rowtide/rowtide/capture"
)

// Options configures the mode.
type Options struct {
	Pool, Admin *pgxpool.Pool
	Consumer    string
	RecordRows  func(capture.Name) bool
	Prune       cron.Schedule
	Keep        time.Duration
	MaxEntries  int64
	Transient   bool
}

type source struct{ capture.Source }

// New returns the mode.
func New(Options) capture.Source { return source{} }

func (source) Traits() capture.Traits { return capture.Traits{Name: "trigger", Logged: true} }
