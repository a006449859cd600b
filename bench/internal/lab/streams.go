//go:build linux

package lab

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"penstock/bench/internal/process"
)

// Streams is a JVM that runs a subclass of e2e/programs/java/StreamsBaseline.java.
type Streams struct {
	*process.Process

	commands, answers *os.File
	lines             *bufio.Reader
}

// StartStreams starts the JVM, whose application then waits to be told to start.
func (b *Bench) StartStreams(ctx context.Context, cleanups *Cleanups, class string, heapGiB int) (*Streams, error) {
	classpath, err := InstallJars(ctx, "java")
	if err != nil {
		return nil, err
	}
	// Unlike the tests' JVMs, this one has both compilers, and the collector that takes the least CPU.
	command := exec.CommandContext(ctx, "java", fmt.Sprintf("-Xms%dg", heapGiB), fmt.Sprintf("-Xmx%dg", heapGiB), "-XX:+UseParallelGC",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-classpath", classpath, class, filepath.Join(b.Folder, "streams"))
	input, commands, inputErr := os.Pipe()
	answers, output, outputErr := os.Pipe()
	j := &Streams{commands: commands, answers: answers, lines: bufio.NewReader(answers)}
	if err = errors.Join(inputErr, outputErr); err == nil {
		command.Stdin, command.Stdout = input, output
		j.Process, err = process.Launch(command, filepath.Join(b.Folder, "streams.log"))
	}
	_, _ = input.Close(), output.Close()
	var version string
	if err == nil {
		version, err = j.Ask("version")
	}
	if err != nil {
		j.close()
		return nil, err
	}
	cleanups.AtClose(j.close)
	b.Machine.Programs = append(b.Machine.Programs, version)
	return j, nil
}

func (j *Streams) close() {
	if j.Process != nil {
		j.Stop()
	}
	_, _ = j.commands.Close(), j.answers.Close()
}

// Ask sends one command and returns its answer. After a failure the JVM is gone, so no late answer can be mistaken.
func (j *Streams) Ask(command ...string) (string, error) {
	_, err := fmt.Fprintln(j.commands, strings.Join(command, " "))
	if err == nil {
		err = j.answers.SetReadDeadline(time.Now().Add(2 * Patience))
	}
	var answer string
	if err == nil {
		answer, err = j.lines.ReadString('\n')
	}
	if err != nil {
		j.Stop()
		return "", fmt.Errorf("ask Kafka Streams for %q: %w\n%s", command[0], err, j.Output())
	}
	return strings.TrimSuffix(answer, "\n"), nil
}
