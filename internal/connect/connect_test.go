package connect_test

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/text/encoding/unicode"

	"github.com/keyweir/keyweir"
)

const (
	brokers  = "bootstrap.servers=a:1\n"
	saslSSL  = brokers + "security.protocol=SASL_SSL\n"
	plainSSL = saslSSL + "sasl.mechanism=PLAIN\n"
	module   = "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required "
)

func save(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// describe shows a cluster with the first message of its login, which for PLAIN holds the user and the password.
func describe(t *testing.T, c keyweir.Cluster, err error) string {
	t.Helper()
	if err != nil {
		return err.Error()
	}
	text := fmt.Sprint(c.Brokers, " tls=", c.TLS != nil)
	if c.SASL != nil {
		_, message, err := c.SASL.Authenticate(t.Context(), "b-1.c.kafka.eu-west-1.amazonaws.com:9098") // only builds the message
		if err != nil {
			t.Fatal(err)
		}
		text += " " + c.SASL.Name() + strings.ReplaceAll(string(message), "\x00", " ")
	}
	return text
}

func fromFile(t *testing.T, text string) string {
	t.Helper()
	c, err := keyweir.ClusterFromProperties(save(t, text))
	return describe(t, c, err)
}

// fromEnv calls ClusterFromEnv with only the given variables, as NAME=value.
func fromEnv(t *testing.T, variables ...string) string {
	t.Helper()
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(strings.ToUpper(entry), "="); strings.HasPrefix(name, "KEYWEIR_") || strings.HasPrefix(name, "AWS_") {
			t.Setenv(entry[:len(name)], "")
		}
	}
	for _, entry := range variables {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
	c, err := keyweir.ClusterFromEnv()
	return describe(t, c, err)
}

func TestBothSpellingsAreReadAsPeopleSaveThem(t *testing.T) {
	const want = `[a:1] tls=true PLAIN $Me p\w;=#"${x} é`
	for name, text := range map[string]string{
		"Java":          plainSSL + module + "\\\n  username=\"$Me\" \\\n  password=\"p\\\\\\\\w;=#\\\\\"${x} \\u00e9\";\nacks=all\n",
		"single quotes": plainSSL + module + `username='$Me' password = 'p\\\\w;=#"${x} é' ;`,
		"librdkafka":    saslSSL + "sasl.mechanisms=PLAIN\nsasl.username=$Me\nsasl.password=p\\w;=#\"${x} é\n",
		"typed by hand": "Bootstrap.Servers : a:1\nSECURITY_PROTOCOL = sasl_ssl\nsasl.mechanism plain\n" +
			"sasl.username=$Me\nSASL_PASSWORD=p\\w;=#\"${x} é",
		"with much else": plainSSL + "sasl.username=$Me\nsasl.password=p\\w;=#\"${x} é\n" +
			"schema.registry.ssl.key.password=x\nssl.protocol=TLSv1.3",
	} {
		wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		for _, saved := range []string{
			text, wide, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"),
			strings.ReplaceAll(text, "\n", "\r"), strings.ReplaceAll(text, "\n", " \t\n  "),
		} {
			if got := fromFile(t, saved); got != want {
				t.Errorf("%s, saved as %q: got %s", name, saved, got)
			}
		}
	}
}

func TestFileThatIsNotUnderstoodIsAnErrorWithNoSecret(t *testing.T) {
	for text, want := range map[string]string{
		"":                               "set bootstrap.servers",
		brokers + "securty.protocol=SSL": "securty.protocol: keyweir does not know",
		brokers + "producer.security.protocol=SSL":    "producer.security.protocol",
		brokers + "client.ssl.enabled=true":           "client.ssl.enabled",
		brokers + "security.protocol=":                "want PLAINTEXT",
		brokers + `security.protocol="SSL"`:           "no quotes",
		brokers + "sasl.password=hunter2":             "needs security.protocol",
		brokers + "ssl.ca.location=ca.pem":            "needs security.protocol",
		brokers + "ssl.ca.location=probe":             "needs security.protocol",
		brokers + "ssl.protocol=TLSv1.2":              "needs security.protocol",
		brokers + "ssl.truststore.password=hunter2":   "only PEM",
		brokers + "max.request.size=1 MB":             "max.request.size",
		brokers + "compression.type=brotli":           "compression.type",
		brokers + "metadata.broker.list=b:1":          "disagrees with bootstrap.servers",
		brokers + "=hunter2":                          "not a properties file",
		"bootstrap.servers=a:1 sasl.password=hunter2": "bootstrap.servers",
		"bootstrap.servers=Endpoint=sb://hunter2":     "bootstrap.servers",
		saslSSL:                           "needs sasl.mechanism",
		saslSSL + "sasl.mechanism=GSSAPI": "unknown sasl.mechanism",
		saslSSL + "sasl.mechanism=PLAIN sasl.password=hunter2":     "unknown sasl.mechanism",
		saslSSL + "sasl.oauthbearer.client.secret=hunter2":         "sasl.oauthbearer.client.secret",
		saslSSL + "ssl.endpoint.identification.algorithm=":         "always checked",
		saslSSL + "ssl.keystore.location=hunter2":                  "cannot read",
		plainSSL + "sasl.username=u":                               "a password in sasl.password",
		plainSSL + "sasl.password=abc\nhunter2":                    "the setting after sasl.password",
		plainSSL + "sasl.password=abc\nx.hunter2":                  "the setting after sasl.password",
		plainSSL + "sasl.password={{ API_SECRET }}":                "placeholder",
		plainSSL + "sasl.password=hunter2\xe9":                     "UTF-8",
		plainSSL + module + "username=\"u\"\npassword=\"hunter2\"": "the setting after sasl.jaas.config",
		plainSSL + module + `username="u" password="hunter2;`:      "straight quotes",
		plainSSL + module + `username=“u” password=“hunter2”;`:     "straight quotes",
		plainSSL + module + `password="hunter2" tokenauth=true;`:   "only its options",
		strings.Repeat("#\n", 3<<20):                               "larger than 4 MiB",
	} {
		if got := fromFile(t, text); !strings.Contains(got, want) || strings.Contains(got, "hunter2") || !strings.HasPrefix(got, "keyweir: ") {
			t.Errorf("%.200q: got %q, want %q", text, got, want)
		}
	}
}

func TestVariablesAddToTheFileAndNeverOverruleIt(t *testing.T) {
	const address = "KEYWEIR_BROKERS=a:1"
	file := "KEYWEIR_PROPERTIES=" + save(t, plainSSL+"sasl.username=u")
	iam := "KEYWEIR_PROPERTIES=" + save(t, saslSSL+`sasl.mechanism=AWS_MSK_IAM
		sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required;
		sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMClientCallbackHandler`)
	for want, variables := range map[string][]string{
		"[a:1] tls=true PLAIN u  p ":       {file, "KEYWEIR_PASSWORD= p \r\n", address, "KEYWEIR_TLS=YES", "KEYWEIR_SASL=plain"},
		"sasl.password or KEYWEIR_PASS":    {file},
		"disagrees with KEYWEIR_BROKERS":   {file, "KEYWEIR_BROKERS=b:1"},
		"disagrees with KEYWEIR_TLS":       {file, "KEYWEIR_TLS=false"},
		"set KEYWEIR_BROKERS":              {},
		"[a:1] tls=false":                  {address},
		"unknown KEYWEIR_TLS":              {address, "KEYWEIR_TLS=required"},
		`"KEYWEIR_SSL"`:                    {address, "KEYWEIR_SSL=true"},
		`"KEYWEIR_SASL_PASSWORD"`:          {address, "KEYWEIR_SASL_PASSWORD=hunter2"},
		"KEYWEIR_PASSWORD needs":           {address, "KEYWEIR_PASSWORD=hunter2"},
		"auth=Bearer t":                    {address, "KEYWEIR_SASL=OAuthBearer", "KEYWEIR_TOKEN=t\n"},
		"needs AWS_ACCESS_KEY_ID":          {iam},
		`"x-amz-credential":"MADE-UP-KEY/`: {iam, "AWS_ACCESS_KEY_ID=MADE-UP-KEY", "AWS_SECRET_ACCESS_KEY=hunter2"},
	} {
		if got := fromEnv(t, variables...); !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%q: got %q, want %q", variables, got, want)
		}
	}
}

func TestCertificatesComeFromFilesOrFromTheSettingItself(t *testing.T) {
	issuer := httptest.NewTLSServer(nil) // for its certificate
	issuer.Close()
	der, err := x509.MarshalPKCS8PrivateKey(issuer.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	cert := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw}))
	key := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
	continued := func(text string) string { return strings.ReplaceAll(strings.TrimSpace(text), "\n", " \\\n  ") }
	slashed := func(text string) string { return filepath.ToSlash(save(t, text)) }
	roots := x509.NewCertPool()
	roots.AddCert(issuer.Certificate())
	for _, lines := range [][]string{
		{"ssl.ca.location=" + save(t, cert), "ssl.certificate.location=" + save(t, cert), "ssl.key.location=" + save(t, key)},
		{"ssl.truststore.type=PEM", "ssl.truststore.location=" + slashed(cert), "ssl.keystore.location=" + slashed(key+cert)},
		{"ssl.truststore.certificates=" + continued(cert), "ssl.keystore.certificate.chain=" + continued(cert),
			"ssl.keystore.key=" + continued(key)},
	} {
		c, err := keyweir.ClusterFromProperties(save(t, brokers+"security.protocol=SSL\n"+strings.Join(lines, "\n")))
		if err != nil || !c.TLS.RootCAs.Equal(roots) || len(c.TLS.Certificates) != 1 {
			t.Errorf("%.40q: got %v", lines, err)
		}
	}
}

func TestClientSettingsReachFranzGo(t *testing.T) {
	c, err := keyweir.ClusterFromProperties(save(t, "bootstrap.servers=127.0.0.1:1\nclient.id=me\nclient.rack=r\nmessage.max.bytes=900,000"))
	if err != nil {
		t.Fatal(err)
	}
	opts, err := c.ClientOptions()
	if err != nil {
		t.Fatal(err)
	}
	cl, err := kgo.NewClient(opts...)
	if err != nil {
		t.Fatal(err)
	}
	defer cl.Close()
	if got := fmt.Sprintln(cl.OptValue(kgo.ClientID), cl.OptValue(kgo.Rack), cl.OptValue(kgo.BrokerMaxWriteBytes)); got != "me r 900000\n" {
		t.Errorf("got %s", got)
	}
}
