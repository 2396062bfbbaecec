package capture

// Traits describes a capture mode.
type Traits struct {
	Name string
	// Logged reports that the mode sees every write, deletes included, together
	// with its transaction.
	Logged bool
	// Slot reports that each consumer takes one of the server's replication slots.
	Slot bool
}

// Readiness says whether a mode can capture a table.
type Readiness uint8

const (
	// Refused means that the server, the role or the table rules the mode out.
	Refused Readiness = iota
	// Installable means that Install would make the table Ready.
	Installable
	// Ready means that Open can follow the table.
	Ready
)

// Verdict is a mode's answer for one table.
type Verdict struct {
	Readiness Readiness
	// Reason says why the table is not Ready, or else how it is captured.
	Reason string
	// Fix is the statement or setting that would lift a refusal, if there is one.
	Fix string
	// EveryVersion reports that each version of a row is delivered, not only the
	// states that happen to be read.
	EveryVersion bool
}

// Step is one re-runnable part of an installation.
type Step struct {
	// ID names the thing that the step makes, the same from plan to plan. It is
	// one line of text.
	ID string
	// Up makes the thing and Down removes it. Both are plain SQL, and name no OID,
	// so they can be run on another copy of the database.
	Up, Down string
	// Done reports that the source has no need of Up.
	Done bool
	// Local marks a step that concerns this very database and has no place in a
	// migration file, such as creating a slot or removing what is left over.
	Local bool
	// Alone marks a single statement that cannot run inside a transaction.
	Alone bool
}

// Health is what capture costs a source at the moment.
type Health struct {
	// RetainedBytes is the WAL or changelog that the source keeps.
	RetainedBytes int64
	Findings      []Finding
}

// Finding is something that will hurt later.
type Finding struct {
	// Table is zero if the finding concerns the whole source.
	Table   Name
	Problem string
	Fix     string
}
