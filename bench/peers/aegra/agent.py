"""The smallest LangGraph agent, which is one call of the model, and the real one, which also has tools."""

import os

import shop
from langchain_core.messages import SystemMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

model = ChatOpenAI(model="scripted", base_url=os.environ["MODEL_URL"], api_key="unused", streaming=True)
tools = list(shop.TOOLS.values())
# Bound once, so that no turn pays for the tools' schemas.
model_with_tools = model.bind_tools(tools)


async def answer(state: MessagesState) -> MessagesState:
    return {"messages": [await model.ainvoke(state["messages"])]}


async def work(state: MessagesState) -> MessagesState:
    return {"messages": [await model_with_tools.ainvoke([SystemMessage(shop.INSTRUCTIONS), *state["messages"]])]}


plain = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile()
real = (
    StateGraph(MessagesState)
    .add_node(work)
    .add_node(ToolNode(tools))
    .add_edge(START, "work")
    .add_conditional_edges("work", tools_condition)
    .add_edge("tools", "work")
    .compile()
)
