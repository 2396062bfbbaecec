package deployment

import (
	"context"
	"fmt"
	"slices"

	"github.com/rowtide/rowtide/apply"
	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pipeline"
	"github.com/rowtide/rowtide/internal/source"
)

// Diagnosis is what doctor says of one source.
type Diagnosis struct {
	Name string `json:"name"`
	// Error is why the source could not be examined, or would not start.
	Error    string           `json:"error,omitempty"`
	Tables   []TableDiagnosis `json:"tables"`
	Findings []Finding        `json:"findings"`

	// server and the slots tell whether the sources of one server fit on it.
	server                 string
	freeSlots, wantedSlots int
}

// TableDiagnosis is part of a Diagnosis.
type TableDiagnosis struct {
	Table string `json:"table"`
	// Mode is empty if the table cannot be captured.
	Mode   string `json:"mode"`
	Reason string `json:"reason"`
	// Installed reports that the mode needs no migrate up.
	Installed bool `json:"installed"`
	// Better are the modes that the table would rather have.
	Better []Refusal `json:"better,omitempty"`
}

// Refusal is why a table does not get a mode.
type Refusal struct {
	Mode   string `json:"mode"`
	Reason string `json:"reason"`
	Fix    string `json:"fix,omitempty"`
}

// Finding is something that will hurt later.
type Finding struct {
	Table   string `json:"table,omitempty"`
	Problem string `json:"problem"`
	Fix     string `json:"fix"`
}

// Doctor examines the sources and changes nothing. The error is what would keep run from starting.
func (d *Deployment) Doctor(ctx context.Context, selected []Selected) ([]Diagnosis, error) {
	diagnoses := make([]Diagnosis, len(selected))
	for i, s := range selected {
		diagnoses[i] = Diagnosis{Name: s.Config.Name, Error: "it cannot be reached", Tables: []TableDiagnosis{}, Findings: []Finding{}}
	}
	err := visit(ctx, selected, parallelSources, func(i int, s Selected, db *source.Source) error {
		err := s.diagnose(ctx, db, &diagnoses[i])
		if diagnoses[i].Error = ""; err != nil {
			diagnoses[i].Error = err.Error()
		}
		return err
	})
	wanted := map[string]int{}
	for _, diagnosis := range diagnoses {
		wanted[diagnosis.server] += diagnosis.wantedSlots
	}
	for i := range diagnoses {
		if one := &diagnoses[i]; one.wantedSlots > 0 && wanted[one.server] > one.freeSlots {
			one.find(capture.Finding{
				Problem: fmt.Sprintf("the sources on this server want %d more replication slots, and %d are free; those that come last fall back or stop", wanted[one.server], one.freeSlots),
				Fix:     "raise max_replication_slots and max_wal_senders and restart the server, or set mode: trigger for some sources",
			})
		}
	}
	return diagnoses, err
}

func (d *Diagnosis) find(findings ...capture.Finding) {
	for _, f := range findings {
		finding := Finding{Problem: f.Problem, Fix: f.Fix}
		if f.Table != (capture.Name{}) {
			finding.Table = f.Table.String()
		}
		if !slices.Contains(d.Findings, finding) {
			d.Findings = append(d.Findings, finding)
		}
	}
}

func (s *Source) diagnose(ctx context.Context, db *source.Source, d *Diagnosis) (err error) {
	d.server = db.Identity.System
	if d.freeSlots, err = db.FreeSlots(ctx); err != nil {
		return err
	}
	var problems []error
	for i, to := range s.readers() {
		u, err := s.setup(ctx, db, to)
		if err != nil {
			return err
		}
		if err := u.inspectModes(ctx, d); err != nil {
			return err
		}
		if err := s.inspectDestination(ctx, u, d); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", to.Name, err))
		}
		problems = append(problems, u.known.CheckSource(db.Identity))
		problems = append(problems, u.survey.Problems()...)
		if i == 0 {
			for _, c := range u.choices {
				d.Tables = append(d.Tables, diagnoseTable(c))
			}
		}
	}
	return joinDistinct(problems)
}

func (u *setup) inspectModes(ctx context.Context, d *Diagnosis) error {
	for _, mode := range u.modes {
		traits := mode.Traits()
		health, err := mode.Inspect(ctx, source.Covered(traits.Name, u.choices, nil))
		if err != nil {
			return fmt.Errorf("inspect %s mode: %w", traits.Name, err)
		}
		d.find(health.Findings...)
		carried := func(c source.Choice) bool { return c.Mode == traits.Name }
		ready := func(c source.Choice) bool { return c.Verdicts[traits.Name].Readiness == capture.Ready }
		if traits.Slot && u.Consumer.Slot == "" && slices.ContainsFunc(u.choices, carried) && !slices.ContainsFunc(u.choices, ready) {
			d.wantedSlots++
		}
	}
	return nil
}

func (s *Source) inspectDestination(ctx context.Context, u *setup, d *Diagnosis) error {
	if u.Sink == nil || u.unread != nil {
		return u.unread
	}
	var targets []apply.Target
	for _, c := range u.choices {
		if c.GuardHidden(u.known.Tables); c.Problem != nil {
			continue
		}
		targets = append(targets, c.Shaper.Target())
		if u.Name == archiveName && !c.Verdicts[c.Mode].EveryVersion {
			d.find(capture.Finding{
				Table:   c.Name(),
				Problem: fmt.Sprintf("in %s mode the archive holds the states that were read, not every version of a row", c.Mode),
				Fix:     "use logical mode, or trigger mode with trigger: {record: rows}",
			})
		}
	}
	if u.Name == targetName {
		report, err := s.Target.Inspect(ctx, targets)
		if err != nil {
			return err
		}
		d.find(report.Findings...)
		if s.all.Target.Atomic {
			if err := s.requireTransactions(ctx); err != nil {
				return err
			}
		}
	}
	return pipeline.CheckTargets(ctx, u.Sink, u.survey.Tables, u.known)
}

func diagnoseTable(c source.Choice) TableDiagnosis {
	t := TableDiagnosis{Table: c.Name().String()}
	if c.Problem != nil {
		t.Reason = c.Problem.Error()
		return t
	}
	t.Mode, t.Reason, t.Installed = c.Mode, c.Reason(), c.Verdicts[c.Mode].Readiness == capture.Ready
	for _, mode := range c.Passed() {
		t.Better = append(t.Better, Refusal{mode, c.Verdicts[mode].Reason, c.Verdicts[mode].Fix})
	}
	return t
}
