package sandbox

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
)

// FirstRelease is the commit that stores format 1. What it has stored must open whole in every later one.
const FirstRelease = "6643474"

// BuildFirstRelease builds that commit in an empty directory, and returns its program. The working directory must be inside a clone.
func BuildFirstRelease(ctx context.Context, dir string) (program string, err error) {
	root, err := exec.CommandContext(ctx, "git", "rev-parse", "--show-toplevel").Output()
	if err != nil {
		return "", fmt.Errorf("finding the clone: %w", err)
	}
	program, archive := filepath.Join(dir, "shardgate"), filepath.Join(dir, "source.tar")
	for _, words := range [][]string{
		{"git", "-C", strings.TrimSpace(string(root)), "archive", "--output", archive, FirstRelease},
		{"tar", "-C", dir, "-xf", archive},
		{"go", "-C", dir, "build", "-trimpath", "-buildvcs=false", "-o", program, "./cmd/shardgate"},
	} {
		if output, err := exec.CommandContext(ctx, words[0], words[1:]...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("%s: %w: %s\nThis needs the commit %s; in a shallow clone, run git fetch --unshallow", words, err, output, FirstRelease)
		}
	}
	return program, nil
}
