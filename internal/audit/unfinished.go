package audit

import (
	"context"
	"strings"
)

// checkFinished reports a schema change that was interrupted.
func (a *audit) checkFinished(ctx context.Context) error {
	intent, _, err := a.cluster.Intents().Abandoned(ctx, strings.ToLower(a.name))
	if intent == nil {
		return err
	}
	return a.add(Unfinished, "", "it was interrupted; complete it by running this again, or drop the table: %s", intent.Statement)
}
