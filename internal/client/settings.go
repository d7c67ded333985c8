package client

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Setting is the value of a topic's or a group's setting.
type Setting struct {
	Value string
	Own   bool // set on the topic or group itself, not inherited
}

// Settings returns the settings of a topic or a group.
func Settings(ctx context.Context, cl kmsg.Requestor, kind kmsg.ConfigResourceType, name string) (map[string]Setting, error) {
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	req := kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name}}}
	resp, err := req.RequestWith(ctx, cl)
	if err != nil {
		return nil, err
	}
	if len(resp.Resources) != 1 {
		return nil, fmt.Errorf("the broker described %d resources in place of 1", len(resp.Resources))
	}
	settings := map[string]Setting{}
	for _, c := range resp.Resources[0].Configs {
		if c.Value != nil {
			own := c.Source == kmsg.ConfigSourceDynamicTopicConfig || c.Source == kmsg.ConfigSourceGroupConfig
			settings[c.Name] = Setting{Value: *c.Value, Own: own}
		}
	}
	return settings, kerr.ErrorForCode(resp.Resources[0].ErrorCode)
}
