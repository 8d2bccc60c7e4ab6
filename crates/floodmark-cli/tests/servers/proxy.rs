//! Stands between a job and the S3 server, on loopback, and makes chosen requests go wrong.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Fault {
    /// The server never sees the request, and the job gets this status.
    Refuse(u16),
    /// The server carries the request out, but the job gets this status.
    ReplaceAnswer(u16),
    /// The connection is reset before the server sees the request.
    Reset,
    /// The server carries the request out, and then the connection is reset.
    LoseAnswer,
    /// The connection is reset in the middle of the answer.
    CutAnswer,
}

type Choose = dyn FnMut(&str) -> Option<Fault> + Send;

/// Starts a proxy, and returns its port. `choose` gets the first line of each request.
pub(crate) fn start(server_port: u16, choose: impl FnMut(&str) -> Option<Fault> + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let choose: Arc<Mutex<Choose>> = Arc::new(Mutex::new(choose));
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let choose = Arc::clone(&choose);
            // A job that is killed breaks its connection, which is no failure of the test.
            thread::spawn(move || drop(serve(&client, server_port, &choose)));
        }
    });
    port
}

/// Serves one request. Every answer closes its connection.
fn serve(mut client: &TcpStream, server_port: u16, choose: &Mutex<Choose>) -> io::Result<()> {
    let request = peek_request(client)?;
    let head = String::from_utf8_lossy(&request[..request.len().min(500)]);
    let first_line = head.lines().next().unwrap_or_default();
    let fault = choose.lock().unwrap()(first_line);

    let mut answer = Vec::new();
    if !matches!(fault, Some(Fault::Refuse(_) | Fault::Reset)) {
        let mut server = TcpStream::connect(("127.0.0.1", server_port))?;
        let (line, rest) = request.split_at(first_line.len());
        server.write_all(&[line, b"\r\nConnection: close", rest].concat())?;
        answer = read_answer(server, first_line.starts_with("HEAD"))?;
    }
    // Closing a connection with unread bytes resets it.
    match fault {
        Some(Fault::Reset | Fault::LoseAnswer) => return Ok(()),
        Some(Fault::CutAnswer) => return client.write_all(&answer[..answer.len().saturating_sub(9)]),
        Some(Fault::Refuse(status) | Fault::ReplaceAnswer(status)) => {
            answer = format!("HTTP/1.1 {status} \r\nConnection: close\r\nContent-Length: 0\r\n\r\n").into();
        }
        None => {}
    }
    client.read_exact(&mut vec![0; request.len()])?;
    client.write_all(&answer)
}

/// Waits for a whole request, which must fit the socket's buffer, and leaves it unread.
fn peek_request(client: &TcpStream) -> io::Result<Vec<u8>> {
    let mut buffer = vec![0; 1 << 16];
    loop {
        let arrived = client.peek(&mut buffer)?;
        if arrived == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if split(&buffer[..arrived]).is_some_and(|(head, body)| is_whole(&head, body)) {
            return Ok(buffer[..arrived].to_vec());
        }
        thread::sleep(std::time::Duration::from_millis(1));
    }
}

/// Does not wait for the connection to end, since SeaweedFS now and then leaves it open after its answer.
fn read_answer(mut server: TcpStream, is_only_head: bool) -> io::Result<Vec<u8>> {
    let (mut answer, mut buffer) = (Vec::new(), [0; 1 << 14]);
    while !split(&answer).is_some_and(|(head, body)| is_only_head || is_whole(&head, body)) {
        match server.read(&mut buffer)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            arrived => answer.extend(&buffer[..arrived]),
        }
    }
    Ok(answer)
}

/// The head of a message in lower case, once it has arrived, and what there is of its body.
fn split(message: &[u8]) -> Option<(String, &[u8])> {
    let end = message.windows(4).position(|bytes| bytes == b"\r\n\r\n")?;
    Some((String::from_utf8_lossy(&message[..end]).to_lowercase(), &message[end + 4..]))
}

fn is_whole(head: &str, body: &[u8]) -> bool {
    if head.contains("transfer-encoding: chunked") {
        return body == b"0\r\n\r\n" || body.ends_with(b"\r\n0\r\n\r\n");
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    body.len() >= length.unwrap_or(0)
}
