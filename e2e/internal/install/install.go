// Package install finds the programs that tests run beside Penstock, and installs those that are missing.
// An Installer is safe for use from any goroutine.
package install

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// Installer runs e2e/programs/install.sh, once for each component.
type Installer struct {
	// Root is the top folder of the repository.
	Root string

	dirs sync.Map // the script's arguments → func() (string, error)
}

// New returns an Installer for the module that holds the working directory.
func New() (*Installer, error) {
	out, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return nil, fmt.Errorf("find the repository with go env: %w", err)
	}
	return &Installer{Root: filepath.Dir(strings.TrimSpace(string(out)))}, nil
}

// Source returns the path of a file under e2e/programs.
func (in *Installer) Source(name string) string {
	return filepath.Join(in.Root, "e2e", "programs", name)
}

// Dir returns the folder of a component, named as install.sh takes it.
func (in *Installer) Dir(component ...string) (string, error) {
	name := strings.Join(component, " ")
	once, _ := in.dirs.LoadOrStore(name, sync.OnceValues(func() (string, error) {
		var problems bytes.Buffer
		cmd := exec.Command(in.Source("install.sh"), component...)
		cmd.Stderr = &problems
		out, err := cmd.Output()
		if err != nil {
			return "", fmt.Errorf("install %s: %w\n%s", name, err, &problems)
		}
		return strings.TrimSpace(string(out)), nil
	}))
	return once.(func() (string, error))()
}

// JavaClient returns the command for a main class of the Java client, its tools or e2e/programs/java.
// JVM options may precede the class.
func (in *Installer) JavaClient(args ...string) (*exec.Cmd, error) {
	dir, err := in.Dir("java")
	if err != nil {
		return nil, err
	}
	classpath, err := os.ReadFile(filepath.Join(dir, "classpath"))
	if err != nil {
		return nil, err
	}
	archive := "-XX:SharedArchiveFile=" + filepath.Join(dir, "clients.jsa")
	return java(append([]string{"-Xmx256m", archive, "-classpath", string(classpath)}, args...)), nil
}

// JavaBroker returns the command for a Kafka node, of the release that KAFKA_VERSION names if it is set.
// See Broker.java for its arguments.
func (in *Installer) JavaBroker(args ...string) (*exec.Cmd, error) {
	programs, err := in.Dir("java")
	if err != nil {
		return nil, err
	}
	jars, err := in.Dir("kafka", os.Getenv("KAFKA_VERSION"))
	if err != nil {
		return nil, err
	}
	classpath := filepath.Join(programs, "programs.jar") + ":" + filepath.Join(jars, "*")
	if strings.HasPrefix(os.Getenv("KAFKA_VERSION"), "3.5.") { // its StorageTool cannot return to a caller
		format := java(append([]string{"-classpath", classpath, "kafka.tools.StorageTool", "format", "--ignore-formatted", "--config"}, args...))
		if out, err := format.CombinedOutput(); err != nil {
			return nil, fmt.Errorf("format a node's storage: %w\n%s", err, out)
		}
		return java([]string{"-Xmx768m", "-classpath", classpath, "kafka.Kafka", args[0]}), nil
	}
	return java(append([]string{"-Xms192m", "-Xmx768m", "-classpath", classpath, "Broker"}, args...)), nil
}

// MirrorMaker returns the command for MirrorMaker 2 with a properties file.
func (in *Installer) MirrorMaker(properties string) (*exec.Cmd, error) {
	jars, err := in.Dir("mirror-maker")
	return java([]string{"-Xmx512m", "-classpath", filepath.Join(jars, "*"), "org.apache.kafka.connect.mirror.MirrorMaker", properties}), err
}

// java trades peak speed for a quick start and little background work, as many JVMs share few cores.
func java(args []string) *exec.Cmd {
	return exec.Command("java", append([]string{
		"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xshare:auto",
		"-Xlog:disable", "-Xlog:all=error:stderr", "-XX:-PrintWarnings",
		"-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dorg.slf4j.simpleLogger.showDateTime=true",
		"-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
	}, args...)...)
}
