"""Runs one of Confluent's serializers against the registry whose URL is the argument.

Each line of input is a JSON request, and gets one line of output. A request with
"value" is answered with its bytes in base64, and one with "data" with its value.
One with "register" is answered with that Avro schema's new ID.
"""

import base64
import json
import sys

from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient, topic_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import descriptor_pool, json_format, message_factory

CONFIG = {"subject.name.strategy": topic_subject_name_strategy}


def avro(client, request, context):
    if "register" in request:
        references = [SchemaReference(**reference) for reference in request.get("references", [])]
        return client.register_schema(request["subject"], Schema(request["register"], "AVRO", references))
    if "data" in request:
        value = AvroDeserializer(client, conf=CONFIG)(base64.b64decode(request["data"]), context)
        return value.decode() if isinstance(value, bytes) else value
    value = request["value"].encode() if request["avro"] == '{"type":"bytes"}' else request["value"]
    return AvroSerializer(client, request["avro"], conf=CONFIG)(value, context)


def protobuf(client, request, context):
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(base64.b64decode(request["descriptor"]))
    kind = message_factory.GetMessageClass(pool.FindMessageTypeByName(request["message"]))
    if "data" in request:
        return json_format.MessageToDict(ProtobufDeserializer(kind, CONFIG)(base64.b64decode(request["data"]), context))
    return ProtobufSerializer(kind, client, CONFIG)(json_format.ParseDict(request["value"], kind()), context)


def json_schema(client, request, context):
    if "data" in request:
        return JSONDeserializer(None, schema_registry_client=client, conf=CONFIG)(base64.b64decode(request["data"]), context)
    return JSONSerializer(request["json"], client, conf=CONFIG)(request["value"], context)


for line in sys.stdin:
    request = json.loads(line)
    context = SerializationContext(request["topic"], request.get("field", "value"))
    run = protobuf if "descriptor" in request else json_schema if "json" in request else avro
    answer = run(SchemaRegistryClient({"url": sys.argv[1]}), request, context)
    print(json.dumps(base64.b64encode(answer).decode() if isinstance(answer, bytes) else answer, default=str), flush=True)
