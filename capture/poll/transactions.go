package poll

import (
	"slices"
	"strconv"
	"time"
)

// transactions are those that are open, by a name that lasts as long as they do.
type transactions map[string]transaction

// transaction has an id once it has written, and more while it has savepoints.
type transaction struct{ xids []uint32 }

// transactionsOf is all that a standby can know: the primary's locks are not
// replayed, so a transaction shows only from its first write. Beyond counts the
// ids that have been assigned from the horizon's Next on.
func transactionsOf(h horizon, beyond uint64) transactions {
	held := make(transactions, len(h.Open))
	for _, xid := range h.Open {
		held[strconv.FormatUint(xid, 10)] = transaction{}
	}
	for i := range beyond {
		held[strconv.FormatUint(h.Next+i, 10)] = transaction{}
	}
	return held
}

// ended looks at the lowest id alone: a savepoint can be rolled back by itself.
func (t transaction) ended(h horizon) bool {
	if len(t.xids) == 0 {
		return false
	}
	top := slices.MinFunc(t.xids, func(a, b uint32) int { return int(int32(a - b)) })
	return h.ended(h.widen(top))
}

// anyUnwritten reports whether one of the known transactions shows no id.
func (ts transactions) anyUnwritten(known map[string]time.Time) bool {
	for name := range known {
		if t, open := ts[name]; open && len(t.xids) == 0 {
			return true
		}
	}
	return false
}
