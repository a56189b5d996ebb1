package admin

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"shardgate/conf"
	"shardgate/internal/catalog"
	"shardgate/internal/gather"
	"shardgate/internal/reshard"
	"shardgate/xa"
)

// Check compares a configuration with its servers, and changes nothing. Its error lists what would keep
// the proxy from doing all its work. Warnings are of risks, and notes are worth a look.
func Check(ctx context.Context, config *conf.Config) (notes, warnings []string, err error) {
	fleet, splitter, err := reshard.OpenFleet(ctx, config, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, nil, err
	}
	defer fleet.Close()
	defer splitter.Close()
	notes, errPlacement := catalog.Check(ctx, config, fleet)
	warnings, errRecovery := xa.Check(ctx, fleet, config.Transactions.MultiShardWrites)
	for _, r := range xa.NewCoordinator(config, fleet, splitter, nil, slog.New(slog.DiscardHandler)).TornTransactions(ctx) {
		warnings = append(warnings, fmt.Sprintf("transaction '%s' is torn, as %s; see SHOW XA TRANSACTIONS", r.ID, r.Note))
	}
	more, troubles := splitter.Check(ctx)
	return notes, slices.Concat(warnings, more, gather.Check(ctx, fleet)), errors.Join(errPlacement, errRecovery, errors.Join(troubles...))
}
