package keyweir_test

import (
	"strings"
	"testing"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/keying"
)

func TestValidateNamesWhatIsWrong(t *testing.T) {
	for want, topic := range map[string]keyweir.Topic[string, Payment]{
		"no name":         {},
		"no named entity": keyweir.ExternalTopic[Payment]("t", keying.Entity[string]{}),
		"nil idOf":        keyweir.NewTopic[string, Payment]("t", Account, nil),
		"nil codec":       Payments.WithCodec(nil),
	} {
		if err := topic.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTopicNamesFollowKafkasRules(t *testing.T) {
	for _, name := range []string{"a", "...", "Prod.pay_ments-2", strings.Repeat("a", 249)} {
		if err := keyweir.RawTopic(name).Validate(); err != nil {
			t.Error(err)
		}
	}
	for _, name := range []string{".", "..", " a", "a\n", "a,b", "é", "\x1b[2J", strings.Repeat("a", 250), strings.Repeat("a", 1<<20)} {
		err := keyweir.RawTopic(name).Validate()
		if err == nil || !strings.Contains(err.Error(), "not legal") || len(err.Error()) > 500 || strings.ContainsAny(err.Error(), "\n\x1b") {
			t.Errorf("%.20q: got %v", name, err)
		}
	}
}

func TestWithChangesOnlyTheCopy(t *testing.T) {
	codec := ofType[Payment]{name: "charge"}
	changed := Payments.WithName("other").WithCodec(codec).WithPartitioner(keying.Java + 1)
	if changed.Name() != "other" || changed.Codec() != codec || changed.Partitioner() != keying.Java+1 {
		t.Errorf("the copy is %+v", changed)
	}
	if Payments.Name() != "payments" || Payments.Codec() != keyweir.JSON[Payment]() || Payments.Partitioner() != keying.Java || Payments.External() {
		t.Errorf("the original is %+v", Payments)
	}
}

func TestRawTopicIsExternalAndUndecoded(t *testing.T) {
	if topic := keyweir.RawTopic("t"); !topic.External() || topic.Codec() != keyweir.Raw() {
		t.Errorf("got %+v", topic)
	}
}
