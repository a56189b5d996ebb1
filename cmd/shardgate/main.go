// Command shardgate is a sharding proxy for MySQL and MariaDB.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"

	"shardgate/conf"
	"shardgate/internal/admin"
	"shardgate/internal/cores"
	"shardgate/internal/demo"
	"shardgate/internal/guard"
	"shardgate/internal/memory"
	"shardgate/proxy"
)

// version is set by the Makefile.
var version string

// buildVersion falls back on the tag or commit that the go command stamps into a binary.
func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}

const usage = `Usage:
  shardgate serve --config FILE   serve MySQL clients
  shardgate check --config FILE   check the file and its servers, changing nothing
  shardgate demo                  run a small sharded shop on throwaway servers
  shardgate version
`

var (
	errUsage     = errors.New(usage[:len(usage)-1])
	errNoVerdict = errors.New("the check was interrupted")
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // so that a second signal ends the process at once
	err := run(ctx, os.Args[1:])
	interrupted := ctx.Err() != nil
	stop()
	switch {
	case err == nil || interrupted && !errors.Is(err, errNoVerdict):
	case errors.Is(err, flag.ErrHelp):
		fmt.Print(usage)
	case errors.Is(err, errUsage):
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	default:
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) == 0 {
		return errUsage
	}
	switch command := args[0]; {
	case command == "serve":
		hangUps := make(chan os.Signal, 1)
		signal.Notify(hangUps, syscall.SIGHUP) // before the file is read, as one would end the process
		return withConfig(args[1:], func(config *conf.Config) error { return serve(ctx, config, hangUps) })
	case command == "check":
		return withConfig(args[1:], func(config *conf.Config) error { return check(ctx, config) })
	case command == "help" || command == "-h" || command == "--help":
		return flag.ErrHelp
	case command == "demo" && len(args) == 1:
		ctx, stop := signal.NotifyContext(ctx, syscall.SIGHUP)
		defer stop()
		return demo.Run(ctx, os.Stdout, slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})))
	case command == "version" && len(args) == 1:
		fmt.Printf("shardgate %s (%s)\n", buildVersion(), runtime.Version())
		return nil
	}
	return errUsage
}

func withConfig(args []string, use func(*conf.Config) error) error {
	flags := flag.NewFlagSet("shardgate", flag.ContinueOnError)
	flags.Usage = func() {}
	path := flags.String("config", "", "")
	if err := flags.Parse(args); errors.Is(err, flag.ErrHelp) {
		return err
	} else if err != nil || *path == "" || flags.NArg() > 0 {
		return errUsage
	}
	config, err := conf.Load(*path)
	if err != nil {
		return err
	}
	return use(config)
}

func serve(ctx context.Context, config *conf.Config, hangUps <-chan os.Signal) error {
	var handler slog.Handler = slog.NewTextHandler(os.Stderr, nil)
	if config.Log.Format == "json" {
		handler = slog.NewJSONHandler(os.Stderr, nil)
	}
	slog.SetDefault(slog.New(handler))
	server, err := proxy.Listen(ctx, config, slog.Default())
	if err != nil {
		return err
	}
	go guard.Keep(ctx, cores.Adapt)
	go guard.Keep(ctx, func(ctx context.Context) { memory.Restrain(ctx, server.MemoryLimit) })
	go guard.Keep(ctx, func(ctx context.Context) {
		for range hangUps {
			_ = server.Reload(ctx) // it logs the outcome
		}
	})
	server.Serve(ctx)
	return nil
}

func check(ctx context.Context, config *conf.Config) error {
	notes, warnings, err := admin.Check(ctx, config)
	if ctx.Err() != nil {
		return errNoVerdict
	}
	for _, note := range notes {
		fmt.Println("note:", note)
	}
	for _, warning := range warnings {
		fmt.Println("warning:", warning)
	}
	if err == nil {
		fmt.Println("ok: the file is valid and agrees with its servers")
	}
	return err
}
