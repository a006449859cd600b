//go:build linux

package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"penstock/bench/internal/lab"
	"penstock/bench/internal/process"
)

// startDatabase runs a server until the testbed closes, and waits until it listens on its port.
func (s *testbed) startDatabase(ctx context.Context, command *exec.Cmd, port uint16) (*process.Process, error) {
	if err := s.Machine.NoteVersion(ctx, command.Path, "--version"); err != nil {
		return nil, err
	}
	if last := len(s.Machine.Programs) - 1; slices.Contains(s.Machine.Programs[:last], s.Machine.Programs[last]) {
		s.Machine.Programs = s.Machine.Programs[:last]
	}
	server, err := process.Launch(command, filepath.Join(s.Folder, s.name(filepath.Base(command.Path))+".log"))
	if err != nil {
		return nil, err
	}
	s.AtClose(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lab.Patience)
		defer cancel()
		server.Terminate(ctx) // so that it takes its children and its shared memory with it
		server.Stop()
	})
	if err := lab.AwaitReady(ctx, server, nil, []uint16{port}); err != nil {
		return nil, fmt.Errorf("start %s: %w\n%s", command.Path, err, server.Output())
	}
	return server, nil
}

// runTool gives a database's client its input, which may be nil, and returns what it prints.
func runTool(command *exec.Cmd, input func(*bufio.Writer)) (string, error) {
	if input != nil {
		reader, writer := io.Pipe()
		defer func() { _ = reader.Close() }()
		go func() {
			buffered := bufio.NewWriterSize(writer, 1<<20)
			input(buffered)
			_ = writer.CloseWithError(buffered.Flush())
		}()
		command.Stdin = reader
	}
	output, err := command.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("run %s: %w\n%s", command.Path, err, output)
	}
	return strings.TrimSpace(string(output)), nil
}
