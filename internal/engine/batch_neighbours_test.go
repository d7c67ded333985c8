package engine_test

import (
	"context"
	"testing"
	"time"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/engine"
)

func TestRecordThatCannotBeDecodedYetHoldsOnlyItsKey(t *testing.T) {
	eitherWay(t, func(_ *testing.T, r *rig, handle rigHandle) {
		r.start(engine.Config{}, handle(rigTopic.WithCodec(rigCodec(func(_ context.Context, value string) error {
			if value == "unknown schema" {
				return consumer.Unavailable(errRigCall)
			}
			return nil
		})), rigSucceed))
		r.add("a", "b=unknown schema", "c", "b", "a")
		r.pass(10 * time.Minute)
		r.wantSucceeded(3)
		r.wantLowest(1)
	})
}
