package logical

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/fault"
	"github.com/rowtide/rowtide/internal/pg"
)

func (s *source) Plan(ctx context.Context, tables []*capture.Table) ([]capture.Step, error) {
	v, steps, err := s.planSchema(ctx, tables)
	if err != nil || !s.ownsSlot() {
		return steps, err
	}
	name := s.slotName(v.server.Database)
	found, err := s.readSlot(ctx, name)
	if err != nil {
		return nil, err
	}
	const existing = "SELECT FROM pg_catalog.pg_replication_slots WHERE slot_name = "
	create := createSlotSQL(name, v.server) + " WHERE NOT EXISTS (" + existing + pg.Literal(name) + ");"
	drop := dropSlotSQL(name) + " WHERE EXISTS (" + existing + pg.Literal(name) + ");"
	switch {
	case len(tables) > 0:
		steps = append(steps, capture.Step{ID: "slot " + name, Up: create, Down: drop, Done: found != nil, Local: true, Alone: true})
	case found != nil:
		steps = append(steps, capture.Step{ID: "removal of slot " + name, Up: drop, Local: true, Alone: true})
	}
	return steps, nil
}

// Install leaves the slot to the end. A slot cannot decode what precedes its
// publication, and one that was dropped first could be made again by a running consumer.
func (s *source) Install(ctx context.Context, tables []*capture.Table) error {
	v, steps, err := s.planSchema(ctx, tables)
	if err != nil {
		return err
	}
	if err := pg.Install(ctx, s.Admin, steps); err != nil || !s.ownsSlot() {
		return err
	}
	name := s.slotName(v.server.Database)
	if len(tables) == 0 {
		return s.dropSlot(ctx, name)
	}
	if found, err := s.readSlot(ctx, name); err != nil || found != nil {
		return err
	}
	w, err := s.connect(ctx)
	if err != nil {
		return pg.Explain(err)
	}
	defer w.close(ctx)
	return w.createSlot(ctx, name, createSlotSQL(name, v.server))
}

// planSchema returns all steps but the slot's. A relation is published only
// while it has a replica identity, so stopping after any step is safe.
func (s *source) planSchema(ctx context.Context, tables []*capture.Table) (*survey, []capture.Step, error) {
	v, err := s.survey(ctx, tables)
	if err != nil {
		return nil, nil, err
	}
	var (
		name                 = s.publicationName()
		identities, listings []capture.Step
		members, captured    = map[uint32]bool{}, map[uint32]bool{}
		identified           = map[uint32]bool{}
	)
	for _, table := range tables {
		a := s.assess(v, table)
		if a.Readiness == capture.Refused {
			return nil, nil, refusedError("table "+table.Name.String(), a.Verdict)
		}
		for _, oid := range tree(table) {
			captured[oid] = true
		}
		for _, leaf := range a.full {
			if !identified[leaf.OID] {
				identified[leaf.OID] = true
				identities = append(identities, v.identitySteps(name, leaf)...)
			}
		}
		for _, r := range a.members {
			if !members[r.OID] {
				members[r.OID] = true
				listings = append(listings, capture.Step{
					ID: stepID("publishing of", r), Up: publishSQL(name, r.name()), Down: unpublishSQL(name, r.name()), Done: v.listed(r),
				})
			}
		}
	}
	if !s.ownsPublication() {
		return v, nil, nil
	}
	p := v.publication
	if p != nil && p.notes.Version > notesVersion {
		return nil, nil, fault.Permanentf("publication %s was installed by a newer rowtide (format %d); upgrade this one", name, p.notes.Version)
	}

	var steps []capture.Step
	if len(tables) > 0 {
		steps = append(steps, capture.Step{
			ID: "publication " + name, Up: createPublicationSQL(name), Down: dropPublicationSQL(name),
			Done: p != nil && p.allOperations && !p.viaRoot && p.generated == v.server.publishesGenerated(),
		})
	}
	steps = slices.Concat(steps, identities, listings, v.leftovers(members, captured))
	if len(tables) == 0 && p != nil {
		steps = append(steps, capture.Step{ID: "removal of publication " + name, Up: dropPublicationSQL(name), Local: true})
	}
	return v, steps, nil
}

func (v *survey) identitySteps(name string, leaf *relation) []capture.Step {
	steps := []capture.Step{{
		ID: stepID("replica identity of", leaf), Up: setIdentitySQL(name, leaf.name()), Down: restoreIdentitySQL(name, leaf.name()), Done: leaf.full(),
	}}
	if v.publication != nil && v.publication.notes.Identities[leaf.OID].Kind != "" || !leaf.full() {
		return steps
	}
	// Another consumer made it FULL. Whichever leaves last restores it.
	for _, other := range v.publications {
		if former, ok := other.notes.Identities[leaf.OID]; ok {
			return append(steps, capture.Step{ID: stepID("note on the former identity of", leaf), Up: copyNoteSQL(name, leaf.name(), former), Local: true})
		}
	}
	return steps
}

// leftovers undoes what was installed for relations that are no longer wanted.
func (v *survey) leftovers(members, captured map[uint32]bool) []capture.Step {
	p := v.publication
	if p == nil {
		return nil
	}
	var steps []capture.Step
	for _, oid := range slices.Sorted(maps.Keys(p.tables)) {
		if r := v.relations[oid]; !members[oid] {
			steps = append(steps, capture.Step{ID: stepID("unpublishing of", r), Up: unpublishSQL(p.name, r.name()), Local: true})
		}
	}
	for _, oid := range slices.Sorted(maps.Keys(p.notes.Identities)) {
		if r := v.relations[oid]; r != nil && !captured[oid] {
			steps = append(steps, capture.Step{ID: stepID("former replica identity of", r), Up: restoreIdentitySQL(p.name, r.name()), Local: true})
		}
	}
	return steps
}

var oneLine = strings.NewReplacer(`\`, `\\`, "\n", `\n`, "\r", `\r`)

func stepID(what string, r *relation) string {
	return what + " " + oneLine.Replace(pg.Qualified(r.name()))
}

func refusedError(subject string, verdict capture.Verdict) error {
	if verdict.Fix != "" {
		verdict.Reason += "; fix: " + verdict.Fix
	}
	return fault.Permanentf("%s cannot be captured in logical mode: %s", subject, verdict.Reason)
}
