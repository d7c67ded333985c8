package connect

import (
	"regexp"
	"slices"
	"strings"
)

// propertyFields has the properties that are one setting each, in Java's spelling and librdkafka's.
var propertyFields = map[string]Field{
	"bootstrap.servers": Brokers, "metadata.broker.list": Brokers,
	"ssl.truststore.location": CA, "ssl.truststore.certificates": CA, "ssl.ca.location": CA, "ssl.ca.pem": CA,
	"ssl.keystore.location": Cert, "ssl.keystore.certificate.chain": Cert, "ssl.certificate.location": Cert, "ssl.certificate.pem": Cert,
	"ssl.keystore.key": Key, "ssl.key.location": Key, "ssl.key.pem": Key,
	"sasl.mechanism": SASL, "sasl.mechanisms": SASL,
	"sasl.username": User, "sasl.password": Password,
	"compression.type": Compression, "compression.codec": Compression,
	"max.request.size": MaxRequestBytes, "message.max.bytes": MaxRequestBytes,
	"client.id": ClientID, "client.rack": Rack,
}

// propertyNames are for errors about a setting that a file lacks.
var propertyNames = Settings{
	Brokers: {Name: "bootstrap.servers"}, TLS: {Name: "security.protocol"},
	Cert: {Name: "ssl.certificate.location"}, Key: {Name: "ssl.key.location"},
	SASL: {Name: "sasl.mechanism"}, User: {Name: "sasl.username"}, Password: {Name: "sasl.password"},
}

// A fixedProperty is a security setting that is accepted only if it asks for what keyweir does anyway.
type fixedProperty struct {
	accepts *regexp.Regexp
	advice  string
}

func accept(pattern, advice string) fixedProperty {
	return fixedProperty{regexp.MustCompile(`(?i)^(?:` + pattern + `)$`), advice}
}

const (
	usePEM       = "only PEM files with unencrypted keys are read: export one with keytool or openssl"
	alwaysVerify = "brokers' certificates are always checked: remove it, and trust their issuer or set KEYWEIR_TLS_SERVER_NAME"
	tlsVersions  = "keyweir uses TLS 1.2 or 1.3, as the broker prefers: remove it"
)

var fixedProperties = map[string]fixedProperty{
	"ssl.truststore.type":                   accept(`pem`, usePEM),
	"ssl.keystore.type":                     accept(`pem`, usePEM),
	"ssl.truststore.password":               accept(``, usePEM),
	"ssl.keystore.password":                 accept(``, usePEM),
	"ssl.key.password":                      accept(``, usePEM),
	"ssl.endpoint.identification.algorithm": accept(`https`, alwaysVerify),
	"enable.ssl.certificate.verification":   accept(`true`, alwaysVerify),
	"ssl.protocol":                          accept(`tls|tlsv1\.[23]`, tlsVersions),
	"ssl.enabled.protocols":                 accept(`.*tlsv1\.2.*`, tlsVersions),
	"sasl.client.callback.handler.class":    accept(`.*\.IAMClientCallbackHandler`, "a Java class cannot be run: remove it"),
}

// tuningWords start the names of other clients' settings for groups, batching, timeouts and the like.
var tuningWords = strings.Fields(`acks allow api application auto batch broker buffer check client compression connections coordinator
	debug default delivery enable exclude fetch go group heartbeat interceptor isolation key linger log max message metadata metric metrics
	offset partition partitioner queue queued receive reconnect request retries retry send session share socket statistics sticky topic
	transaction transactional use value`)

var (
	registryProperty = regexp.MustCompile(`^(?:schema\.registry|basic\.auth|bearer\.auth)\.`)
	securityProperty = regexp.MustCompile(`security|ssl|sasl|tls|password|secret`)
)

// ignored reports whether a property is known to have no bearing on how the brokers are reached.
func ignored(name string) bool {
	first, _, _ := strings.Cut(name, ".")
	return registryProperty.MatchString(name) || slices.Contains(tuningWords, first) && !securityProperty.MatchString(name)
}
