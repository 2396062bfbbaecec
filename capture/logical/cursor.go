package logical

import (
	"bytes"
	"encoding/binary"
	"errors"
	"time"
)

var errMalformed = errors.New("the server sent a replication message that cannot be read")

// cursor walks a message in place. Past the end it yields zeros and is broken,
// so callers check once, afterwards.
type cursor struct {
	rest   []byte
	broken bool
}

var zeros [8]byte

func (c *cursor) fixed(n int) []byte {
	if len(c.rest) < n {
		c.rest, c.broken = nil, true
		return zeros[:n]
	}
	b := c.rest[:n]
	c.rest = c.rest[n:]
	return b
}

func (c *cursor) byte() byte     { return c.fixed(1)[0] }
func (c *cursor) uint16() uint16 { return binary.BigEndian.Uint16(c.fixed(2)) }
func (c *cursor) uint32() uint32 { return binary.BigEndian.Uint32(c.fixed(4)) }
func (c *cursor) uint64() uint64 { return binary.BigEndian.Uint64(c.fixed(8)) }

// counted reads bytes that follow their length.
func (c *cursor) counted() []byte {
	n := c.uint32()
	if uint64(n) > uint64(len(c.rest)) {
		c.rest, c.broken = nil, true
		return nil
	}
	return c.fixed(int(n))
}

func (c *cursor) string() string {
	text, rest, found := bytes.Cut(c.rest, []byte{0})
	c.rest, c.broken = rest, c.broken || !found
	return string(text)
}

// epochMicros is the year 2000, from which PostgreSQL counts.
const epochMicros = 946_684_800_000_000

func serverTime(micros int64) time.Time { return time.UnixMicro(micros + epochMicros).UTC() }
