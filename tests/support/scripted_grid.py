"""A grid whose nodes are one function, for testing strategies without sites."""

from flwr.app import Message

from tnfl_flower._flower.grid import SynchronousGrid, set_task_identity


class ScriptedGrid(SynchronousGrid):
    """`respond(message)` returns the reply's content, an `Error`, or None for no reply."""

    def __init__(self, node_ids, respond):
        set_task_identity(run_id=1, task_id=1)
        self.node_ids, self.respond, self.requests = node_ids, respond, []

    def get_node_ids(self):
        return self.node_ids

    def send_and_receive(self, messages, *, timeout=None):
        responses = [(self.respond(message), message) for message in messages]
        self.requests += [message for _, message in responses]
        return [Message(body, reply_to=message) for body, message in responses if body is not None]
