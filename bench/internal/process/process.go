//go:build linux

// Package process starts a program on chosen cores, and reads from Linux what it has used.
//
// One goroutine owns a Process.
package process

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const outputTail = 4 << 10

// Cores lists the cores that this process may use.
func Cores() ([]int, error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return nil, fmt.Errorf("list the cores: %w", err)
	}
	var cores []int
	for core := 0; len(cores) < allowed.Count(); core++ {
		if allowed.IsSet(core) {
			cores = append(cores, core)
		}
	}
	return cores, nil
}

// OnCores returns a command that sees only the given cores from its first instruction, so that it sizes itself for them.
func OnCores(ctx context.Context, cores []int, command ...string) *exec.Cmd {
	var list []string
	for _, core := range cores {
		list = append(list, strconv.Itoa(core))
	}
	return exec.CommandContext(ctx, "taskset", append([]string{"--cpu-list", strings.Join(list, ",")}, command...)...)
}

// PinSelf moves every thread of this process, and so all that they start, to one core.
func PinSelf(ctx context.Context, core int) error {
	runtime.GOMAXPROCS(1)
	pin := exec.CommandContext(ctx, "taskset", "--all-tasks", "--cpu-list", "--pid", strconv.Itoa(core), strconv.Itoa(os.Getpid()))
	if output, err := pin.CombinedOutput(); err != nil {
		return fmt.Errorf("pin to core %d with taskset, which is part of util-linux: %w: %s", core, err, output)
	}
	return nil
}

// Process is a running program.
type Process struct {
	ID
	command *exec.Cmd
	log     string
	exited  chan struct{}
}

// Start runs a program on one core. Its output goes to the file log.
func Start(ctx context.Context, core int, log, program string, args ...string) (*Process, error) {
	return Launch(OnCores(ctx, []int{core}, append([]string{program}, args...)...), log)
}

// Launch runs a command, which dies with this process. Output that has no other place goes to the file log.
func Launch(command *exec.Cmd, log string) (*Process, error) {
	output, err := os.Create(log)
	if err != nil {
		return nil, err
	}
	defer func() { _ = output.Close() }()
	if command.Stderr = output; command.Stdout == nil {
		command.Stdout = output
	}
	command.SysProcAttr = cmp.Or(command.SysProcAttr, new(syscall.SysProcAttr))
	command.SysProcAttr.Pdeathsig = syscall.SIGKILL
	if err := command.Start(); err != nil {
		return nil, fmt.Errorf("start %s: %w", command.Path, err)
	}
	p := &Process{ID: ID(command.Process.Pid), command: command, log: log, exited: make(chan struct{})}
	go func() {
		_ = command.Wait() // Alive reports the state
		close(p.exited)
	}()
	return p, nil
}

// Alive returns an error once the program has exited.
func (p *Process) Alive() error {
	select {
	case <-p.exited:
		return fmt.Errorf("the process ended: %s", p.command.ProcessState)
	default:
		return nil
	}
}

// Output returns the end of what the program has written.
func (p *Process) Output() string {
	output, err := os.ReadFile(p.log)
	if err != nil {
		return err.Error()
	}
	return string(output[max(0, len(output)-outputTail):])
}

// Terminate asks the program to end, and waits until it has or ctx ends.
func (p *Process) Terminate(ctx context.Context) {
	_ = p.command.Process.Signal(syscall.SIGTERM) // fails only if it has already exited
	select {
	case <-p.exited:
	case <-ctx.Done():
	}
}

// Stop kills the program and waits for it.
func (p *Process) Stop() {
	_ = p.command.Process.Kill() // fails only if it has already exited
	<-p.exited
}
