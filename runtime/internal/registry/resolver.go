package registry

import (
	"context"
	"fmt"
	"io"

	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/containerd/containerd/v2/core/remotes/docker/config"
	"github.com/containerd/log"
	"github.com/distribution/reference"
	"github.com/sirupsen/logrus"
)

// Resolver reaches an image's registry as login, through the mirrors and with the certificates that
// hostsDir, if not empty, has for it. A mirror gets the first login whose key names the mirror.
func (k *Keyring) Resolver(image reference.Named, login Login, hostsDir string) remotes.Resolver {
	home, _ := parseScope(reference.Domain(image))
	options := config.HostOptions{
		Credentials: func(host string) (user, secret string, err error) {
			chosen := login
			if asking, _ := parseScope(host); asking != home {
				chosen = k.loginsAt(host, reference.Path(image))[0]
			}
			return chosen.user, chosen.secret, nil
		},
	}
	if hostsDir != "" {
		options.HostDir = config.HostDirFromRoot(hostsDir)
	}
	return docker.NewResolver(docker.ResolverOptions{Hosts: strictHosts(options)})
}

// strictHosts fails on a broken hosts.toml. containerd only logs that, and goes around the mirrors.
func strictHosts(options config.HostOptions) docker.RegistryHosts {
	return func(host string) ([]docker.RegistryHost, error) {
		var logged loggedError
		logger := logrus.New()
		logger.SetOutput(io.Discard)
		logger.AddHook(&logged)
		hosts, err := config.ConfigureHosts(log.WithLogger(context.Background(), logrus.NewEntry(logger)), options)(host)
		if logged.err != nil {
			return nil, logged.err
		}
		return hosts, err
	}
}

type loggedError struct{ err error }

func (*loggedError) Levels() []logrus.Level { return []logrus.Level{logrus.ErrorLevel} }

func (l *loggedError) Fire(entry *logrus.Entry) error {
	l.err = fmt.Errorf("%s: %v", entry.Message, entry.Data[logrus.ErrorKey])
	return nil
}
