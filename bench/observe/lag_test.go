package observe

import (
	"testing"
	"time"
)

func TestPercentilesAreByNearestRank(t *testing.T) {
	var lags Lags
	for i := range 200 {
		lags = append(lags, time.Duration(i+1))
	}
	if p50, p99, only := lags.Percentile(50), lags.Percentile(99), lags[:1].Percentile(99); p50 != 100 || p99 != 198 || only != 1 {
		t.Errorf("got %d, %d and %d, want 100, 198 and 1", p50, p99, only)
	}
}
