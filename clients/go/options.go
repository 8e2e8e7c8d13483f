package lastword

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"

	"google.golang.org/grpc"
)

const defaultMaxResumes = 3

// An Option configures [NewClient].
type Option func(*settings)

type settings struct {
	apiKey      string
	tls         *tls.Config
	maxResumes  int
	dialOptions []grpc.DialOption
}

func (s settings) check() error {
	if s.maxResumes < 0 {
		return fmt.Errorf("WithMaxResumes needs 0 or more, not %d", s.maxResumes)
	}
	if strings.ContainsFunc(s.apiKey, func(r rune) bool { return r < ' ' || r > '~' }) {
		return errors.New("the API key must be printable ASCII: trim any line break from its end")
	}
	return nil
}

// WithAPIKey sends a key with each call. Without [WithTLS] it travels in the clear.
func WithAPIKey(key string) Option {
	return func(s *settings) { s.apiKey = key }
}

// WithTLS encrypts the connections. An empty config trusts the system's CAs. See also [LoadTLS].
func WithTLS(config *tls.Config) Option {
	if config == nil {
		config = &tls.Config{} // Whoever asks for TLS must never get plain text.
	}
	return func(s *settings) { s.tls = config }
}

// WithMaxResumes sets how often one call may be resumed. The default is 3, and 0 turns resume off.
func WithMaxResumes(count int) Option {
	return func(s *settings) { s.maxResumes = count }
}

// WithDialOptions passes options to gRPC, for the connection to each replica. They override the
// client's own. Interceptors see each attempt, and the watches of the replicas' health.
func WithDialOptions(options ...grpc.DialOption) Option {
	return func(s *settings) { s.dialOptions = append(s.dialOptions, options...) }
}

// LoadTLS makes a config for [WithTLS] from PEM files. An empty caFile means the system's CAs.
// certFile and keyFile are the client's own, and are empty unless the server asks for a certificate.
func LoadTLS(caFile, certFile, keyFile string) (*tls.Config, error) {
	config := &tls.Config{}
	if caFile != "" {
		pem, err := os.ReadFile(caFile)
		if err != nil {
			return nil, fmt.Errorf("lastword: reading the CA: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("lastword: %s holds no PEM certificate", caFile)
		}
	}
	if certFile != "" || keyFile != "" {
		certificate, err := tls.LoadX509KeyPair(certFile, keyFile)
		if err != nil {
			return nil, fmt.Errorf("lastword: reading the client's certificate and key: %w", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}
