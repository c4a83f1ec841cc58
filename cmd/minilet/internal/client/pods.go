package client

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
)

// Logs copies a container's log to w.
func (c *Client) Logs(ctx context.Context, pod *v1.Pod, options v1.PodLogOptions, w io.Writer) error {
	request := c.subresource(pod, "log", options.Container).
		Param("follow", strconv.FormatBool(options.Follow)).
		Param("previous", strconv.FormatBool(options.Previous)).
		Param("timestamps", strconv.FormatBool(options.Timestamps))
	for name, n := range map[string]*int64{"sinceSeconds": options.SinceSeconds, "tailLines": options.TailLines, "limitBytes": options.LimitBytes} {
		if n != nil {
			request.Param(name, strconv.FormatInt(*n, 10))
		}
	}
	if options.SinceTime != nil {
		request.Param("sinceTime", options.SinceTime.Format(time.RFC3339Nano))
	}
	stream, err := request.Stream(ctx)
	if err != nil {
		return err
	}
	defer stream.Close()
	if _, err := io.Copy(w, stream); err != nil {
		return fmt.Errorf("the log of %s/%s broke off: %w", pod.Name, options.Container, err)
	}
	return nil
}

func (c *Client) subresource(pod *v1.Pod, name, container string) *rest.Request {
	return c.request(http.MethodGet, Pods, pod.Namespace).Name(pod.Name).SubResource(name).Param("container", container)
}
