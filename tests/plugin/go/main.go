// Both ends of the protocol, on the real go-plugin library.
//
//	peer                  is a plugin; MODE=bare serves no hooks, and MODE=netrpc no gRPC
//	peer COMMAND...       is a host, which starts that plugin and prints what it answers
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"

	"github.com/golang/protobuf/ptypes/wrappers"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
)

type object = map[string]interface{}

var handshake = plugin.HandshakeConfig{
	ProtocolVersion:  1,
	MagicCookieKey:   "MATTERMOST_PLUGIN",
	MagicCookieValue: "Securely message teams, anywhere.",
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func pack(data object) *wrappers.StringValue {
	text, err := json.Marshal(data)
	must(err)
	return &wrappers.StringValue{Value: string(text)}
}

func unpack(message *wrappers.StringValue) (data object) {
	must(json.Unmarshal([]byte(message.Value), &data))
	return data
}

func invoke(conn *grpc.ClientConn, method string, request object) object {
	reply := new(wrappers.StringValue)
	must(conn.Invoke(context.Background(), "/nursery.plugin.v1."+method, pack(request), reply))
	return unpack(reply)
}

func register(server *grpc.Server, name string, methods map[string]func(object) object) {
	service := grpc.ServiceDesc{ServiceName: name, HandlerType: (*interface{})(nil)}
	for method, fn := range methods {
		fn := fn
		service.Methods = append(service.Methods, grpc.MethodDesc{
			MethodName: method,
			Handler: func(_ interface{}, _ context.Context, read func(interface{}) error, _ grpc.UnaryServerInterceptor) (interface{}, error) {
				request := new(wrappers.StringValue)
				must(read(request))
				return pack(fn(unpack(request))), nil
			},
		})
	}
	server.RegisterService(&service, struct{}{})
}

type hooks struct {
	plugin.NetRPCUnsupportedPlugin
	broker *plugin.GRPCBroker
}

func (h *hooks) GRPCServer(broker *plugin.GRPCBroker, server *grpc.Server) error {
	if os.Getenv("MODE") == "bare" {
		register(server, "test.Mirror", map[string]func(object) object{"Echo": func(o object) object { return o }})
		return nil
	}
	var host *grpc.ClientConn
	register(server, "nursery.plugin.v1.Hooks", map[string]func(object) object{
		"Open": func(request object) object {
			var err error
			host, err = broker.Dial(uint32(request["host"].(float64)))
			must(err)
			return object{"hooks": []string{"activate", "greet", "deactivate"}}
		},
		"Call": func(request object) object {
			if request["method"] != "greet" {
				return invoke(host, "Host/Call", object{"method": "note", "args": []interface{}{request["method"]}})
			}
			word := invoke(host, "Host/Call", object{"method": "word"})["value"]
			return object{"value": fmt.Sprint(word, " ", request["args"].([]interface{})[0], ", from Go")}
		},
	})
	return nil
}

func (h *hooks) GRPCClient(_ context.Context, broker *plugin.GRPCBroker, conn *grpc.ClientConn) (interface{}, error) {
	h.broker = broker
	return conn, nil
}

func host(command *exec.Cmd) {
	ours := &hooks{}
	client := plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig:  handshake,
		Plugins:          plugin.PluginSet{"hooks": ours},
		Cmd:              command,
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
	})
	defer client.Kill()
	rpc, err := client.Client()
	must(err)
	must(rpc.Ping())
	dispensed, err := rpc.Dispense("hooks")
	must(err)
	conn, id := dispensed.(*grpc.ClientConn), ours.broker.NextId()
	go ours.broker.AcceptAndServe(id, func(options []grpc.ServerOption) *grpc.Server {
		server := grpc.NewServer(options...)
		register(server, "nursery.plugin.v1.Host", map[string]func(object) object{
			"Call": func(object) object { return object{"value": "ahoy"} },
		})
		return server
	})
	fmt.Println(invoke(conn, "Hooks/Open", object{"host": id})["hooks"])
	fmt.Println(invoke(conn, "Hooks/Call", object{"method": "greet", "args": []string{"Go"}})["value"])
	client.Kill()
	fmt.Println(command.ProcessState)
}

func main() {
	if len(os.Args) > 1 {
		host(exec.Command(os.Args[1], os.Args[2:]...))
		return
	}
	config := &plugin.ServeConfig{HandshakeConfig: handshake, Plugins: plugin.PluginSet{"hooks": &hooks{}}}
	if os.Getenv("MODE") != "netrpc" {
		config.GRPCServer = plugin.DefaultGRPCServer
	}
	plugin.Serve(config)
}
