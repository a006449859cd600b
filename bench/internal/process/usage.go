//go:build linux

package process

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// ID names a process.
type ID int

// CPU is the time that all the process's threads have run, in user space and in the kernel.
// It comes from the scheduler's own count of nanoseconds, and not from sampled ticks as /proc's figures do.
func (id ID) CPU() (time.Duration, error) {
	const schedulerClock = 2
	var used unix.Timespec
	if err := unix.ClockGettime(^int32(id)<<3|schedulerClock, &used); err != nil { // as clock_getcpuclockid(3) forms it
		return 0, fmt.Errorf("read the CPU clock of process %d: %w", id, err)
	}
	return time.Duration(used.Nano()), nil
}

// ChildrenCPU is the time that the process's present children have run.
func (id ID) ChildrenCPU() (total time.Duration, _ error) {
	stats, _ := filepath.Glob("/proc/[0-9]*/stat") // The pattern is valid.
	for _, file := range stats {
		text, _ := os.ReadFile(file) // It may just have ended.
		var child, parent ID
		var state string
		_, _ = fmt.Sscan(string(text), &child)
		if _, _ = fmt.Sscan(string(text[bytes.LastIndexByte(text, ')')+1:]), &state, &parent); parent != id {
			continue
		}
		used, err := child.CPU()
		if err != nil {
			return 0, err
		}
		total += used
	}
	return total, nil
}

// Resident is the process's resident memory in bytes, counted page by page.
func (id ID) Resident() (int64, error) { return id.size("smaps_rollup", "Rss") }

// PeakResident is the most resident memory that the process has had, in bytes.
func (id ID) PeakResident() (int64, error) { return id.size("status", "VmHWM") }

func (id ID) size(file, field string) (int64, error) {
	text, err := os.ReadFile(id.path(file))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(text), "\n"+field+":")
	var kibibytes int64
	if _, err := fmt.Sscanf(rest, "%d kB", &kibibytes); err != nil {
		return 0, fmt.Errorf("read the resident size of process %d: %w", id, err)
	}
	return kibibytes << 10, nil
}

// Ports are the local ports of a process's TCP sockets.
type Ports struct {
	Listening map[uint16]bool
	// Connected holds the local and the remote port of each connection.
	Connected map[[2]uint16]bool
}

// Ports finds the IPv4 sockets that the process holds.
func (id ID) Ports() (Ports, error) {
	descriptors, err := os.ReadDir(id.path("fd"))
	if err != nil {
		return Ports{}, err
	}
	held := make(map[string]bool)
	for _, descriptor := range descriptors {
		if target, err := os.Readlink(id.path("fd/" + descriptor.Name())); err == nil { // else it has just closed
			held[target] = true
		}
	}
	table, err := os.ReadFile(id.path("net/tcp"))
	if err != nil {
		return Ports{}, err
	}
	const localColumn, remoteColumn, stateColumn, inodeColumn, listenState = 1, 2, 3, 9, "0A"
	ports := Ports{Listening: make(map[uint16]bool), Connected: make(map[[2]uint16]bool)}
	for line := range strings.Lines(string(table)) {
		columns := strings.Fields(line)
		if len(columns) <= inodeColumn || !held["socket:["+columns[inodeColumn]+"]"] {
			continue
		}
		if columns[stateColumn] == listenState {
			ports.Listening[portOf(columns[localColumn])] = true
		} else {
			ports.Connected[[2]uint16{portOf(columns[localColumn]), portOf(columns[remoteColumn])}] = true
		}
	}
	return ports, nil
}

// portOf reads the kernel's ADDRESS:PORT, which is in hexadecimal.
func portOf(address string) uint16 {
	_, digits, _ := strings.Cut(address, ":")
	port, _ := strconv.ParseUint(digits, 16, 16) // 0 matches no socket
	return uint16(port)
}

func (id ID) path(name string) string { return fmt.Sprintf("/proc/%d/%s", id, name) }
