//! The Kafka and RabbitMQ adapters, on servers that the tests start. They need the programs that
//! `ci/install-servers` installs, or a container engine.

mod kafka;
mod rabbitmq;
mod recovery;
mod routes;
mod security;
mod settings;
mod setup;
mod suite;
mod wire;
