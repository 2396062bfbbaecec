package testserver

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"
)

// A memoryGauge finds a child's peak resident memory. Rusage alone will not do: on Linux a child starts with its
// parent's peak, so a large benchmark would make every process it runs look as large. Below that floor, the last
// reading of the child's own high-water mark stands in.
type memoryGauge struct {
	inherited int64
	sampled   atomic.Int64
}

func watchMemory(c *child) *memoryGauge {
	g := &memoryGauge{inherited: highWaterMark(os.Getpid())}
	go func() {
		for {
			if mark := highWaterMark(c.cmd.Process.Pid); mark > 0 {
				g.sampled.Store(mark)
			}
			select {
			case <-c.done:
				return
			case <-time.After(50 * time.Millisecond):
			}
		}
	}()
	return g
}

func (g *memoryGauge) peak(state *os.ProcessState) int64 {
	const slack = 1 << 20 // the kernel's two counts of one peak differ a little
	reported := state.SysUsage().(*syscall.Rusage).Maxrss * maxRSSUnit
	if sampled := g.sampled.Load(); sampled > 0 && reported <= g.inherited+slack {
		return sampled
	}
	return reported
}

var highWaterLine = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// highWaterMark is 0 where there is no /proc, and for a process that has ended.
func highWaterMark(pid int) int64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	match := highWaterLine.FindSubmatch(status)
	if match == nil {
		return 0
	}
	kB, _ := strconv.ParseInt(string(match[1]), 10, 64)
	return kB << 10
}
