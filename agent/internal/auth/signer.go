package auth

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"github.com/golang-jwt/jwt/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/minilet/minilet/agent/internal/durable"
	"github.com/minilet/minilet/runtime/versioned"
)

const (
	keyFile    = "token-key.json"
	keyVersion = 1
	// maxTokenBytes bounds the work that a stranger can ask for. A token has about 900.
	maxTokenBytes = 16 << 10
	// saveEvery is how much running time a power cut may lose while a requested token is in use.
	saveEvery = time.Hour
)

var errNotOurs = errors.New("this node has not signed the token")

// storedKey is the file. The key and the running time are in one, so that no token outlives the count that ends it.
type storedKey struct {
	Version int         `json:"version"`
	Key     []byte      `json:"key"` // the private scalar, on P-256
	Running runningTime `json:"running"`
	// LastEnd is the running time at which the last requested token ends. After it, there is no need to count.
	LastEnd time.Duration `json:"lastEnd"`
}

// signer has the key of all tokens, and the count of time by which they end.
type signer struct {
	path  string
	log   *slog.Logger
	clock clock

	mu     sync.Mutex
	key    *ecdsa.PrivateKey // nil until there is one
	stored storedKey         // as on disk, unless unsaved
	read   bool
	// unsaved is set while the key is in memory only.
	unsaved bool
}

func newSigner(stateDir string, log *slog.Logger) *signer {
	return &signer{path: filepath.Join(stateDir, keyFile), log: log, clock: systemClock()}
}

// Purge removes the key that is kept in stateDir, if any.
func Purge(stateDir string) error { return durable.Purge(filepath.Join(stateDir, keyFile)) }

// load reads the file, once. A damaged one counts as none: its tokens are lost either way, and pods need new ones.
func (s *signer) load() error {
	if s.read {
		return nil
	}
	stored, err := versioned.Read[storedKey](s.path, keyVersion)
	if err == nil {
		if s.key, err = ecdsa.ParseRawPrivateKey(elliptic.P256(), stored.Key); err != nil {
			stored, err = storedKey{}, versioned.ErrDamaged
		}
	}
	switch {
	case errors.Is(err, versioned.ErrDamaged):
		s.log.Warn("The key of service account tokens is damaged; the tokens issued so far no longer work", "file", s.path)
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	}
	s.stored, s.read = stored, true
	return nil
}

func (s *signer) loadOrMakeKey() error {
	if err := s.load(); err != nil || s.key != nil {
		return err
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	scalar, err := key.Bytes()
	if err != nil {
		return err
	}
	s.key, s.stored, s.unsaved = key, storedKey{Version: keyVersion, Key: scalar}, true
	return nil
}

// save writes the file with the running time as it is now.
func (s *signer) save(lastEnd time.Duration) error {
	next := s.stored
	next.Running, next.LastEnd = s.clock.after(next.Running), max(next.LastEnd, lastEnd)
	encoded, err := json.Marshal(next)
	if err == nil {
		err = durable.Write(s.path, encoded)
	}
	if err != nil {
		return fmt.Errorf("saving the key of service account tokens: %w", err)
	}
	s.stored, s.unsaved = next, false
	return nil
}

// sign is for a pod's volume. It works on a full disk too, since the pod gets another token after a restart.
func (s *signer) sign(token *claims, life time.Duration) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	text, err := s.signLocked(token, life)
	if err == nil && s.unsaved {
		if err := s.save(0); err != nil {
			s.log.Warn("Pods' tokens will not outlast a restart of minilet", "error", err)
		}
	}
	return text, err
}

// signDurably gives out a token only when all that it takes to check it after a reboot is on disk.
func (s *signer) signDurably(token *claims, life time.Duration) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	text, err := s.signLocked(token, life)
	if err != nil {
		return "", err
	}
	// A token that ends before the last one is counted already, so a program that asks for many wears out no flash.
	if end := token.Ends.at(); s.unsaved || end > s.stored.LastEnd || s.unsavedTime() > time.Minute {
		if err := s.save(end + saveEvery); err != nil {
			return "", err
		}
	}
	return text, nil
}

func (s *signer) unsavedTime() time.Duration {
	return s.clock.after(s.stored.Running).total() - s.stored.Running.total()
}

func (s *signer) signLocked(token *claims, life time.Duration) (string, error) {
	if err := s.loadOrMakeKey(); err != nil {
		return "", err
	}
	if life != forever {
		token.Ends = &deadline{s.clock.boot, int64((s.clock.after(s.stored.Running).total() + life) / time.Second)}
	}
	text, err := jwt.NewWithClaims(jwt.SigningMethodES256, token).SignedString(s.key)
	if len(text) > maxTokenBytes {
		return "", apierrors.NewBadRequest(fmt.Sprintf("with these audiences, the token would have more than %d bytes", maxTokenBytes))
	}
	return text, err
}

// parse checks a token's signature, and nothing else.
func (s *signer) parse(text string) (*claims, error) {
	s.mu.Lock()
	err := s.load()
	key := s.key
	s.mu.Unlock()
	if err != nil || key == nil || len(text) > maxTokenBytes {
		return nil, errNotOurs
	}
	token := new(claims)
	_, err = jwt.ParseWithClaims(text, token, func(*jwt.Token) (any, error) { return &key.PublicKey, nil },
		jwt.WithValidMethods([]string{jwt.SigningMethodES256.Alg()}), jwt.WithoutClaimsValidation())
	if err != nil {
		return nil, errNotOurs // the library's errors may quote the token
	}
	return token, nil
}

// lifeLeft says how long a token that parse has returned is still good. It saves the running time now and then, and
// whenever a reboot could otherwise bring back a token that it has found expired.
func (s *signer) lifeLeft(token *claims) time.Duration {
	if token.Ends == nil {
		return forever
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	now, end := s.clock.after(s.stored.Running), token.Ends.at()
	if s.unsavedTime() > saveEvery || s.stored.Running.total() < end && end <= now.total() {
		s.saveIfCounting()
	}
	return s.clock.lifeLeft(token, now)
}

// saveRunningTime is for the agent's end.
func (s *signer) saveRunningTime() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.load() == nil {
		s.saveIfCounting()
	}
}

func (s *signer) saveIfCounting() {
	if s.stored.LastEnd <= s.stored.Running.total() {
		return
	}
	if err := s.save(0); err != nil {
		s.log.Debug("Cannot save the running time", "error", err) // the node's conditions report the disk
	}
}
