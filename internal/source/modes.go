package source

import (
	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/capture/logical"
	"github.com/rowtide/rowtide/capture/poll"
	"github.com/rowtide/rowtide/capture/trigger"
	"github.com/rowtide/rowtide/internal/config"
)

// Consumer is one reader of a source within the deployment. Each has a slot or
// a changelog position of its own, so that one's outage does not stall another.
type Consumer struct {
	// Suffix is empty for MongoDB's.
	Suffix string
	// Slot is the one that a DBA made for this consumer, if any.
	Slot string
	// Transient reads what the consumer has installed without being that consumer.
	Transient bool
}

// TargetConsumer is the reader for MongoDB.
func TargetConsumer(own *config.Source) Consumer { return Consumer{Slot: own.Logical.Slot} }

// ArchiveConsumer is the reader for the archive.
func ArchiveConsumer(all *config.Config, own *config.Source) Consumer {
	consumer := Consumer{Suffix: "/archive", Slot: own.Logical.ArchiveSlot}
	if all.Target.URL == "" && consumer.Slot == "" {
		consumer.Slot = own.Logical.Slot
	}
	return consumer
}

// modeSetup is what a mode is made from.
type modeSetup struct {
	*Source
	Consumer
	name     string
	settings map[capture.Name]config.Table
}

// registry lists the modes, best first.
var registry = []func(modeSetup) capture.Source{logicalMode, triggerMode, pollMode}

func logicalMode(m modeSetup) capture.Source {
	return logical.New(logical.Options{
		Pool: m.Pool, Admin: m.admin, Consumer: m.name, Transient: m.Transient,
		Slot: m.Slot, Publication: m.Config.Logical.Publication,
	})
}

func triggerMode(m modeSetup) capture.Source {
	changelog := m.Config.Changelog
	return trigger.New(trigger.Options{
		Pool: m.Pool, Admin: m.admin, Consumer: m.name, Transient: m.Transient,
		RecordRows: func(name capture.Name) bool { return m.settings[name].RecordRows },
		Prune:      changelog.Prune.Schedule, Keep: changelog.Keep, MaxEntries: changelog.MaxEntries,
	})
}

func pollMode(m modeSetup) capture.Source {
	return poll.New(poll.Options{
		Pool: m.Pool, Admin: m.admin, Consumer: m.name, Scans: &m.throttle.duty,
		Table: func(name capture.Name) poll.TableOptions {
			p := m.settings[name].Poll
			return poll.TableOptions{
				Column: p.Column, ColumnRequired: p.ColumnRequired, Install: p.Install && !m.Transient,
				Every: p.Every, Overlap: p.Overlap, Timezone: p.Timezone, Deleted: p.Deleted,
			}
		},
	})
}

// Modes are the capture modes of one consumer, best first.
type Modes []capture.Source

// Modes returns every mode, set up for the given tables.
func (s *Source) Modes(consumer Consumer, tables []*Table) Modes {
	setup := modeSetup{s, consumer, s.deployment + "/" + s.Config.Name + consumer.Suffix, map[capture.Name]config.Table{}}
	for _, t := range tables {
		setup.settings[t.Name()] = t.Settings
	}
	modes := make(Modes, len(registry))
	for i, build := range registry {
		modes[i] = build(setup)
	}
	return modes
}

// Named returns a mode, or nil if this release has none of that name.
func (m Modes) Named(name string) capture.Source {
	for _, mode := range m {
		if mode.Traits().Name == name {
			return mode
		}
	}
	return nil
}
