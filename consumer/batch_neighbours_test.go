package consumer

import (
	"context"
	"testing"
	"time"
)

func TestRecordThatCannotBeDecodedYetHoldsOnlyItsKey(t *testing.T) {
	eitherWay(t, func(_ *testing.T, r *failureRig, handle rigHandle) {
		r.start(Config{}, handle(rigTopic.WithCodec(rigCodec(func(_ context.Context, value string) error {
			if value == "unknown schema" {
				return Unavailable(errRigCall)
			}
			return nil
		})), rigSucceed))
		r.add("a", "b=unknown schema", "c", "b", "a")
		r.pass(10 * time.Minute)
		r.wantSucceeded(3)
		r.wantLowest(1)
	})
}
