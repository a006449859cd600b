// Package credential turns the config's TLS and SASL settings into what
// connections use. Load fills a value once; after that it is read-only and safe
// for any goroutine, and a renewal is a new value. No error holds a secret.
package credential

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"strings"

	"penstock/internal/setting"
)

const pemStart = "-----BEGIN "

// ReadFile gives the text of a file that the config names, as setting.ReadFile does.
type ReadFile func(path string) ([]byte, error)

// LoadSecret fills *secret from file, if one is named. field is the secret's
// key, and the file's key is that with "_file".
func LoadSecret(read ReadFile, field string, secret *setting.Secret, file string) error {
	if file == "" {
		return nil
	}
	if *secret != "" {
		return setting.Invalid(field+"_file", "%s is set too; keep one of the two", field)
	}
	content, err := read(file)
	if err != nil {
		return setting.Under(err, field+"_file")
	}
	if *secret = setting.Secret(strings.Trim(string(content), "\r\n")); *secret == "" {
		return setting.Invalid(field+"_file", "the file is empty")
	}
	return nil
}

// readSource takes a path, or PEM text such as the environment supplies.
func readSource(read ReadFile, field, source string) ([]byte, error) {
	if source == "" {
		return nil, setting.Invalid(field, "a path or PEM text is required")
	}
	if strings.Contains(source, pemStart) {
		return []byte(source), nil
	}
	content, err := read(source)
	return content, setting.Under(err, field)
}

func loadPEM(read ReadFile, field, source string) ([]byte, error) {
	content, err := readSource(read, field, source)
	if err == nil {
		_, err = decodePEM(field, content)
	}
	return content, err
}

func decodePEM(field string, content []byte) (blocks []*pem.Block, err error) {
	after := content
	for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "ENCRYPTED PRIVATE KEY" || block.Headers["DEK-Info"] != "" {
			return nil, setting.Invalid(field, "the key has a passphrase; remove it with 'openssl pkey'")
		}
		blocks, after = append(blocks, block), rest
	}
	// The decoder skips what it cannot read, which would pass half a chain as whole.
	if len(blocks) < bytes.Count(content, []byte(pemStart)) || bytes.HasPrefix(bytes.TrimSpace(after), []byte("-")) {
		return nil, setting.Invalid(field, "a PEM block is damaged or cut short; is it still being written? "+
			"If not, save it as UTF-8 with LF or CRLF, and with no space or joined file's byte-order mark before a BEGIN line")
	}
	if len(blocks) == 0 {
		return nil, setting.Invalid(field, "holds no PEM block; convert a JKS, PKCS #12 or DER file to PEM")
	}
	return blocks, nil
}

// LoadAuthorities reads certificates from a path or from PEM text.
func LoadAuthorities(read ReadFile, field, source string) (*x509.CertPool, error) {
	_, pool, err := loadAuthorities(read, field, source)
	return pool, err
}

func loadAuthorities(read ReadFile, field, source string) (list []*x509.Certificate, pool *x509.CertPool, err error) {
	content, err := readSource(read, field, source)
	if err != nil {
		return nil, nil, err
	}
	blocks, err := decodePEM(field, content)
	if err != nil {
		return nil, nil, err
	}
	pool = x509.NewCertPool()
	for _, block := range blocks {
		// A system's bundle may hold a certificate that Go cannot read.
		if authority, err := x509.ParseCertificate(block.Bytes); err == nil && block.Type == "CERTIFICATE" {
			list = append(list, authority)
			pool.AddCert(authority)
		}
	}
	if len(list) == 0 {
		return nil, nil, setting.Invalid(field, "holds no certificate; is it a key?")
	}
	return list, pool, nil
}

// KeyPair is a certificate chain and its private key, each a path or PEM text.
type KeyPair struct {
	Cert string         `yaml:"cert" reload:"live"`
	Key  setting.Secret `yaml:"key" reload:"live"`

	loaded *tls.Certificate
}

func (p *KeyPair) load(read ReadFile) error {
	chain, err := loadPEM(read, "cert", p.Cert)
	if err != nil {
		return err
	}
	key, err := loadPEM(read, "key", string(p.Key))
	if err != nil {
		return err
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return setting.Invalid("key", "does not make a pair with cert: %v", err)
	}
	p.loaded = &pair
	return nil
}

// Leaf is the loaded certificate, or nil if there is none.
func (p *KeyPair) Leaf() *x509.Certificate {
	if p == nil || p.loaded == nil {
		return nil
	}
	return p.loaded.Leaf
}

// present offers the certificate whichever authorities the broker lists, as
// Go's default would send none and so hide the real fault.
func (p *KeyPair) present(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
	return p.loaded, nil
}
