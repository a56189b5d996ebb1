//go:build deploy

package test

import (
	"bytes"
	"context"
	"debug/elf"
	"debug/macho"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"shardgate/internal/sandbox"
)

// commandIn prepares a command that runs in dir, with variables added to its environment.
func commandIn(dir string, variables []string, words ...string) *exec.Cmd {
	command := exec.Command(words[0], words[1:]...)
	command.Dir, command.Env = dir, append(os.Environ(), variables...)
	return command
}

// outputIn returns all that a command prints, and ends the test if it fails.
func outputIn(t *testing.T, dir string, variables []string, words ...string) string {
	t.Helper()
	output, err := commandIn(dir, variables, words...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(words, " "), err, output)
	}
	return string(output)
}

func repositoryFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", path))
	must(t, err)
	return string(text)
}

func freeAddress(t *testing.T) string {
	port, err := sandbox.FreePort()
	must(t, err)
	return fmt.Sprintf("127.0.0.1:%d", port)
}

func httpBody(address string) ([]byte, error) {
	response, err := http.Get(address)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", address, response.Status, body)
	}
	return body, err
}

// startDaemon runs a command until the test ends, and waits until a URL answers.
func startDaemon(t *testing.T, command *exec.Cmd, ready string) {
	t.Helper()
	var log bytes.Buffer
	command.Stdout, command.Stderr = &log, &log
	daemon, err := sandbox.StartProcess(command)
	must(t, err)
	t.Cleanup(func() {
		daemon.Kill()
		if t.Failed() {
			t.Logf("%s:\n%s", command.Path, &log)
		}
	})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must(t, daemon.Await(ctx, func(context.Context) error {
		_, err := httpBody(ready)
		return err
	}))
}

// TestDeployBinaries builds from a clone, so it sees only what is committed.
func TestDeployBinaries(t *testing.T) {
	t.Parallel()
	clone, outside := filepath.Join(t.TempDir(), "clone"), t.TempDir()
	outputIn(t, "..", nil, "git", "clone", "--quiet", "--no-tags", ".", clone)
	commit := outputIn(t, clone, nil, "git", "rev-parse", "HEAD")[:12]
	// The flag is the default, which a machine's GOFLAGS may have turned off.
	outputIn(t, clone, []string{"GOBIN=" + outside}, "go", "install", "-buildvcs=auto", "./cmd/shardgate")
	outputIn(t, clone, nil, "git", "tag", "v0.9.8")
	outputIn(t, clone, nil, "make", "dist")

	dist := filepath.Join(clone, "dist")
	equal(t, strings.Count(outputIn(t, dist, nil, "shasum", "-a", "256", "-c", "SHA256SUMS"), ": OK\n"), 4)
	unpack := func(platform string) string {
		name := "shardgate-v0.9.8-" + platform
		outputIn(t, outside, nil, "tar", "-xzf", filepath.Join(dist, name+".tar.gz"))
		_, err := os.Stat(filepath.Join(outside, name, "deploy/shardgate.service"))
		must(t, err)
		return filepath.Join(outside, name, "shardgate")
	}
	for platform, machine := range map[string]elf.Machine{"linux-amd64": elf.EM_X86_64, "linux-arm64": elf.EM_AARCH64} {
		binary, err := elf.Open(unpack(platform))
		must(t, err)
		equal(t, binary.Machine, machine)
		if binary.Section(".interp") != nil || binary.Section(".dynamic") != nil {
			t.Errorf("%s is not static", platform)
		}
		must(t, binary.Close())
	}
	for platform, cpu := range map[string]macho.Cpu{"darwin-amd64": macho.CpuAmd64, "darwin-arm64": macho.CpuArm64} {
		binary, err := macho.Open(unpack(platform))
		must(t, err)
		equal(t, binary.Cpu, cpu)
		must(t, binary.Close())
	}
	must(t, os.RemoveAll(clone))

	for name, built := range map[string]struct{ path, version string }{
		"archive":    {filepath.Join("shardgate-v0.9.8-"+runtime.GOOS+"-"+runtime.GOARCH, "shardgate"), `v0\.9\.8`},
		"go install": {"shardgate", `v0\.0\.0-\d{14}-` + commit},
	} {
		t.Run(name, func(t *testing.T) {
			binary := filepath.Join(outside, built.path)
			if got := outputIn(t, outside, nil, binary, "version"); !regexp.MustCompile(`^shardgate ` + built.version + ` \(go`).MatchString(got) {
				t.Errorf("got %q; want version %s", got, built.version)
			}
			// A text key needs the collation tables, which must be inside the binary.
			c := sites[0].start(t).cluster(t, "accounts: {key: email, algorithm: hash}")
			listen, web := freeAddress(t), freeAddress(t)
			config := c.file(strings.NewReplacer("listen: 127.0.0.1:0", "listen: "+listen, "http: 127.0.0.1:0", "http: "+web).Replace(c.yaml()))
			outputIn(t, outside, nil, binary, "check", "--config", config)
			startDaemon(t, commandIn(outside, nil, binary, "serve", "--config", config), "http://"+web+"/readyz")
			app := connect(t, "app:secret@tcp("+listen+")/"+c.name)
			app.exec("CREATE TABLE accounts (email VARCHAR(40) PRIMARY KEY)", "INSERT INTO accounts VALUES ('c'), ('é'), ('a'), ('b')")
			app.expect("a; b; c; é", "SELECT email FROM accounts ORDER BY email")
			app.expect("é", "SELECT email FROM accounts WHERE email = 'E'")
		})
	}
}

func TestDeploySystemdUnit(t *testing.T) {
	t.Parallel()
	// systemd wants the program to exist, so the test's own stands in for it.
	program, err := os.Executable()
	must(t, err)
	unit := filepath.Join(t.TempDir(), "shardgate.service")
	must(t, os.WriteFile(unit, []byte(strings.ReplaceAll(repositoryFile(t, "deploy/shardgate.service"), "/usr/local/bin/shardgate", program)), 0o644))
	// A misspelt key is only a warning.
	if output := outputIn(t, "", nil, "systemd-analyze", "verify", unit); strings.Contains(output, "shardgate.service") {
		t.Error(output)
	}
}
